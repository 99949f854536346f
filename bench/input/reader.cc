#include "input/reader.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <fstream>

#include "kinds/gradients.h"
#include "ranvier/plan.h"
#include "text.h"

namespace ranvier::bench {
namespace {

/// Splits a line at blanks and drops its comment. Quotes protect both.
std::vector<std::string> tokenize(std::string_view line) {
  std::vector<std::string> tokens(1);
  bool quoted = false;
  for (const char c : line) {
    if (c == '\0') fail("this is not UTF-8 text");
    if (c == '"') quoted = !quoted;
    if (!quoted && c == '#') break;
    if (quoted || std::isspace(static_cast<unsigned char>(c)) == 0) {
      tokens.back() += c;
    } else {
      tokens.emplace_back();
    }
  }
  if (quoted) fail("a quote is not closed");
  std::erase(tokens, "");
  return tokens;
}

/// Reads what follows a descriptor's "n". A shell may have taken the quotes away.
void parse_name(std::string_view text, Case& c) {
  if (text.size() >= 2 && text.front() == '"' && text.back() == '"') {
    text = text.substr(1, text.size() - 2);
  }
  if (text.find('"') != std::string_view::npos) fail("a name must have the form n\"name*N\"");
  if (const auto star = text.rfind('*'); star != std::string_view::npos) {
    c.repeats = parse_size(text.substr(star + 1), "the count after * in a name");
    text = text.substr(0, star);
  }
  c.name = text;
}

const Kind& kind_of(std::string_view descriptor, const Modifiers& modifiers) {
  if (modifiers.kind != nullptr) return *modifiers.kind;
  if (descriptor.find(':') != std::string_view::npos) return matmul_kind;
  if (std::isdigit(static_cast<unsigned char>(descriptor.front())) != 0) {
    fail("a product is MxK:KxN, and plain dimensions need a kind, such as --eltwise or --reorder");
  }
  return conv_kind;
}

std::string options_text(const Kind& kind, const Modifiers& modifiers) {
  std::string text =
      &kind == &conv_kind || &kind == &matmul_kind ? "" : concat("--", kind.name, " ");
  const auto accepted = split(kind.modifiers, ' ');
  for (const Modifier& modifier : modifier_list()) {
    const std::string& value = modifiers.*modifier.value;
    if (value.empty()) continue;
    if (std::ranges::count(accepted, modifier.name) == 0) {
      fail("--", modifier.name, " does not apply to ", kind.name, " problems");
    }
    text += concat("--", modifier.name, "=", value, " ");
  }
  return text;
}

double operation_count(const Case& c) {
  return static_cast<double>(c.output().element_count()) * static_cast<double>(c.depth);
}

/// Refuses now what would fail, or never end, after other problems have been timed.
void check_runnable(const Case& c) {
  constexpr double copies = 6;  // Each contender has its own, in its own layout.
  const double needed = copies * bytes_moved(c);
  const double memory =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (needed > memory) {
    fail("too large: it needs ", needed / 1e9, " GB, and this machine has ", memory / 1e9, " GB");
  }
  constexpr double most_operations = 1e13;
  if (operation_count(c) > most_operations) {
    fail("too large: it takes ", operation_count(c), " operations, and the most is ",
         most_operations);
  }
  [[maybe_unused]] const Plan accepted_by_ranvier(c.problem);
}

void add_cases(std::string_view token, const Modifiers& modifiers, Suite& suite) {
  for (const Modifiers& combination : combinations(modifiers)) {
    check_runnable(suite.cases.emplace_back(parse_case(token, combination)));
  }
}

/// Runs `action`, and puts `place` in front of its error.
void at_place(std::string_view place, const auto& action) {
  try {
    action();
  } catch (const Error& error) {
    fail(place, ": ", error.what());
  }
}

bool is_path(const std::string& argument) {
  std::error_code ignored;
  // Ahead of its name, a descriptor has no slash, and a dot only inside a number.
  const std::string_view head = std::string_view(argument).substr(0, argument.find('n'));
  const auto dot = head.find('.');
  return std::filesystem::exists(argument, ignored) || argument.ends_with(".txt") ||
         head.find('/') != std::string_view::npos ||
         (dot != std::string_view::npos && head.find_first_of("0123456789", dot) != dot + 1);
}

Suite read_file(const std::string& path, const Modifiers& modifiers) {
  std::ifstream file(path);
  if (!file) fail(path, ": ", std::generic_category().message(errno));
  if (std::filesystem::is_directory(path)) fail(path, ": this is a folder; name the files in it");
  return read_suite(file, path, modifiers);
}

}  // namespace

Case parse_case(std::string_view token, const Modifiers& modifiers) {
  const auto name_start = token.find('n');
  std::string descriptor(token.substr(0, name_start));
  std::erase(descriptor, '_');
  if (descriptor.empty()) fail("this is neither a problem nor a file");

  const Kind& kind = kind_of(descriptor, modifiers);
  const std::string options = options_text(kind, modifiers);
  Case c = kind.parse(descriptor, modifiers);
  if (c.kind == nullptr) c.kind = &kind;
  // A convolution's parser has followed --dir already.
  if (const Pass pass = parse_pass(modifiers); pass != c.pass) c = gradient_case(c, pass);
  if (c.pass != Pass::forward) c.shape += concat(" ", modifiers.dir);
  c.text = options + descriptor;
  if (name_start != std::string_view::npos) parse_name(token.substr(name_start + 1), c);
  return c;
}

Suite read_suite(std::istream& lines, const std::string& title, const Modifiers& initial) {
  Suite suite{title, {}};
  Modifiers modifiers = initial;
  const auto read_token = [&](const std::string& token) {
    if (token == "--reset") {
      const Kind* const kind = modifiers.kind;
      modifiers = initial;
      modifiers.kind = kind;
    } else if (token.starts_with("--")) {
      apply_option(token, modifiers);
    } else {
      add_cases(token, modifiers, suite);
    }
  };

  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
    if (line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
    at_place(concat(title, ":", number), [&] {
      for (const auto& token : tokenize(line)) at_place(token, [&] { read_token(token); });
    });
  }
  if (suite.cases.empty()) fail(title, ": the file holds no problem");
  return suite;
}

std::vector<Suite> read_arguments(const std::vector<std::string>& arguments,
                                  const Modifiers& modifiers) {
  std::vector<Suite> suites;
  bool after_string = false;
  for (const auto& argument : arguments) {
    if (is_path(argument)) {
      suites.push_back(read_file(argument, modifiers));
      after_string = false;
    } else {
      if (!after_string) suites.push_back({"command line", {}});
      at_place(concat("'", argument, "'"), [&] { add_cases(argument, modifiers, suites.back()); });
      after_string = true;
    }
  }
  return suites;
}

void keep_matches(std::vector<Suite>& suites, const std::string& text) {
  for (Suite& suite : suites) {
    std::erase_if(suite.cases, [&](const Case& c) {
      return concat(c.name, " ", c.text).find(text) == std::string::npos;
    });
  }
  std::erase_if(suites, [](const Suite& suite) { return suite.cases.empty(); });
  if (suites.empty()) fail("--match: no problem has '", text, "' in its name or its options");
}

Suite draw_suite(int count, std::uint64_t seed, Modifiers modifiers) {
  if (modifiers.kind == nullptr) modifiers.kind = &conv_kind;
  Suite suite{concat("random ", modifiers.kind->name, ", seed ", seed), {}};
  Random random(seed);
  for (int drawn = 0; drawn < count;) {
    Modifiers chosen{};
    chosen.kind = modifiers.kind;
    const std::string descriptor = modifiers.kind->draw(random, chosen);

    // Sizes are drawn one by one, so some combinations are far larger than any real layer.
    const Case plain = parse_case(descriptor, chosen);
    if (operation_count(plain) > 1e9 || bytes_moved(plain) > 32e6) continue;

    // A gradient takes no fused steps.
    if (modifiers.dir.find("BWD") != std::string::npos) chosen.post_ops = chosen.skip = "";
    for (const Modifier& modifier : modifier_list()) {
      const std::string& given = modifiers.*modifier.value;
      if (!given.empty()) chosen.*modifier.value = given;
    }
    at_place(descriptor, [&] { add_cases(descriptor, chosen, suite); });
    ++drawn;
  }
  return suite;
}

}  // namespace ranvier::bench
