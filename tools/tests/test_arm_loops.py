import arm_loops


def listing(*instructions):
    lines = "".join(f"{4 * index:8x}: \t{text}\n" for index, text in enumerate(instructions))
    return f"0000000000000000 <void N_NEON::run_tiles<FloatStep, 6, 4, Whole>(long)>:\n{lines}\n"


def test_only_the_innermost_loop_counts():
    (loop,) = arm_loops.inner_loops(
        listing(
            "nop",
            "str\tq8, [sp, #0x10]",
            "ldp\tq0, q1, [sp, #0x20]",
            "ldr\tq2, [x1]",
            "fmla\tv3.4s, v0.4s, v2.s[1]",
            "fmla\tv4.4s, v1.4s, v2.4s",
            "b.ne\t0x8 <f+0x8>",
            "cbnz\tx2, 0x4 <f+0x4>",
            "ret",
        )
    )
    assert (loop.isa, loop.kernel) == ("NEON", "FloatStep 6x4")
    assert (loop.fmas, loop.by_element, loop.spills) == (2, 1, 1)


def test_a_jump_back_from_a_rare_path_is_no_loop():
    code = listing(
        "cbz\tx0, 0xc <f+0xc>", "fmla\tv3.4s, v0.4s, v2.4s", "ret", "nop", "b\t0x4 <f+0x4>"
    )
    assert list(arm_loops.inner_loops(code)) == []


def test_missing_kernels_are_faults(tmp_path):
    assert len(list(arm_loops.report([], tmp_path))) == 8
