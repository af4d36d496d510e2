//! Which calls are answered, and with what memory. These tests run against the stand-ins.

use std::collections::BTreeSet;
use std::process::Command;

use crate::api::{BF16, Call, F16, F32, FP8, Function, GELU_AND_BIAS, Handles, global, real};
use crate::child::Printed;
use crate::stand_ins::{FOLDER, driver, run};

/// Returns a call whose plan is one kernel.
pub fn one_row() -> Call {
    Call::linear(BF16, 1, 1024, 1024)
}

/// Returns a call whose plan is an algorithm of cuBLASLt that needs a workspace.
fn split_sums(stream: usize) -> Call {
    Call::linear(BF16, 64, 64, 16384).with(|it| it.stream = stream)
}

fn with_bias() -> Call {
    Call::linear(BF16, 1, 1024, 512).with(|it| it.set_epilogue(GELU_AND_BIAS, 0xd000))
}

#[test]
fn each_function_gets_the_plan_of_its_product_on_its_stream() {
    let as_function = |call: Call, function| call.with(|it| it.function = function);
    let calls = [
        one_row(),
        one_row().with(|it| (it.algorithm, it.math_mode, it.operations[0], it.compute) = (99, 16, 2, 75)),
        one_row().with(|it| it.beta = 1.0),
        as_function(one_row(), Function::GemmStridedBatchedEx),
        as_function(one_row(), Function::LtMatmul),
        with_bias().with(|it| (it.asks_heuristic, it.workspace) = (true, (0xe000, 4096))),
        as_function(Call::linear(F32, 1, 512, 1024), Function::Sgemm),
        as_function(Call::linear(F32, 1, 512, 1024), Function::SgemmStridedBatched),
        as_function(one_row(), Function::GemmStridedBatchedEx).with(|it| (it.batch, it.a.stride) = (8, 0)),
    ];
    let printed = run("", &[], |handles| {
        for call in calls {
            assert_eq!(handles.intercepted(&call.with(|it| it.stream = 5)), 0);
        }
    });
    // The library's A is the op's `b`. The last call is eight rows on the same weights.
    let event = |kernel| format!("kernel {kernel} context=1 stream=5 [c000, b000, a000]");
    assert_eq!(printed.events(), [vec![event("few_rows"); 8], vec![event("few_rows_mma")]].concat());
}

#[test]
fn scaled_calls_are_answered_only_by_the_table_whose_scales_lie_as_theirs_do() {
    let scaled = |[m, k]: [i32; 2], [a_mode, b_mode]: [u64; 2]| {
        Call::linear(FP8, m, 1024, k).with(|it| {
            (it.function, it.out.of) = (Function::LtMatmul, BF16);
            it.attributes.extend([(17, 0xd000, 8), (18, 0xe000, 8), (31, a_mode, 4), (32, b_mode, 4)]);
        })
    };
    let (rows, blocks) = ([3, 3], [5, 4]);
    // The table for blocks has no padding, which a `k` of 768 needs. The library refuses blocks on one row.
    let cases = [
        (scaled([4, 1024], rows), true),
        (scaled([8, 768], rows), true),
        (scaled([4, 1024], blocks), true),
        (scaled([8, 768], blocks), false),
        (scaled([1, 1024], blocks), false),
        (scaled([4, 1024], [4, 5]), false),
        (scaled([4, 1024], [3, 0]), false),
    ];
    let printed =
        run("", &[], |handles| cases.iter().for_each(|(call, _)| assert_eq!(handles.intercepted(call), 0)));
    let answered = Vec::from_iter(printed.events().iter().map(|event| event.starts_with("kernel few_rows")));
    assert_eq!(answered, cases.map(|(_, is_answered)| is_answered));
}

#[test]
fn a_call_with_no_table_does_not_keep_one_with_the_other_beta_from_its_plan() {
    let plain = Call::linear(BF16, 24, 2048, 1024);
    let printed = run("", &[], |handles| {
        for beta in [1.0, 0.0] {
            assert_eq!(handles.intercepted(&plain.clone().with(|it| it.beta = beta)), 0);
        }
    });
    let events = printed.events();
    assert!(events[0].starts_with("real") && events[1].starts_with("kernel"), "{events:?}");
}

#[test]
fn a_repeated_launch_is_the_launch_that_a_first_call_would_get() {
    let batched = Call::linear(F16, 1, 256, 128).with(|it| {
        (it.function, it.batch, it.b.leading, it.b.stride) = (Function::GemmStridedBatchedEx, 16, 136, 136)
    });
    let kinds = [
        one_row(),
        one_row().with(|it| it.beta = 1.0),
        Call::linear(BF16, 8, 1024, 1024),
        with_bias(),
        batched,
    ];
    let work = |handles: &Handles| {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..400 {
            let mut call = rng.choice(&kinds).unwrap().clone();
            for address in [&mut call.a.address, &mut call.b.address, &mut call.out.address] {
                *address += 0x10000 * rng.u64(..9) + 16 * u64::from(rng.u8(..20) == 0);
            }
            // One handle is used under two contexts, and now and then with a setting that rules the plan out.
            (call.stream, call.math_mode) =
                (rng.choice([0, 5, 6, 0xbad]).unwrap(), 2 * u32::from(rng.u8(..9) == 0));
            driver("cuCtxSetCurrent", 1 + usize::from(rng.u8(..9) == 0), 0);
            assert_eq!(handles.intercepted(&call), 0);
        }
    };
    // A process that reports works out every call afresh.
    let [repeating, afresh] = ["0", "1"].map(|reports| {
        run(reports, &[("PRINTED_PARAMETERS", "12"), ("PRETUNE_INTERCEPT_REPORT", reports)], work)
    });
    let launches = |printed: &Printed| {
        Vec::from_iter(printed.events().into_iter().filter(|it| !it.starts_with("real")).map(String::from))
    };
    assert!(launches(&afresh).len() > 400 && repeating.outline() == afresh.outline());
    assert_eq!(launches(&repeating), launches(&afresh));
}

#[test]
fn any_other_call_reaches_the_library_untouched() {
    let changes: [fn(&mut Call); 16] = [
        |it| it.alpha = 0.5,
        |it| it.beta = 0.5,
        |it| it.factors_on_device = Some(0x10),
        |it| it.compute = 69,
        |it| it.math_mode = 2,
        |it| it.algorithm = 3,
        |it| it.operations[1] = 7,
        |it| it.a.leading += 8,
        |it| it.b.leading -= 1,
        |it| it.b.address += 2,
        |it| it.out.address = 0,
        |it| it.out.of = F32,
        |it| it.b.of = F16,
        |it| it.m = -1,
        |it| it.k = 0,
        |it| it.stream = 0xbad,
    ];
    let changes_for_lt: [fn(&mut Call); 7] = [
        |it| (it.beta, it.addend) = (1.0, Some(0xf000)),
        |it| it.factors_on_device = Some(0x10),
        |it| it.attributes.push((7, 256, 4)),
        |it| it.attributes.push((15, 16, 4)),
        |it| it.attributes.push((90, 1, 4)),
        |it| it.attributes.push((17, 0xf000, 8)),
        |it| it.asks_heuristic = true,
    ];
    let single = Call::linear(F32, 1, 512, 1024);
    let others = [
        single.clone().with(|it| it.compute = 77),
        single.clone().with(|it| (it.function, it.math_mode) = (Function::Sgemm, 3)),
        single.with(|it| (it.function, it.batch) = (Function::SgemmStridedBatched, 2)),
        one_row().with(|it| (it.function, it.batch) = (Function::GemmStridedBatchedEx, 3)),
        // The library's own pick won this key, and the next one was not tuned.
        Call::linear(F32, 96, 640, 384),
        Call::linear(BF16, 4096, 1024, 1024),
    ];
    let for_lt =
        changes_for_lt.map(|change| one_row().with(|it| it.function = Function::LtMatmul).with(change));
    let calls = [&changes.map(|change| one_row().with(change))[..], &for_lt, &others].concat();
    let printed = run("", &[], |handles| {
        for call in &calls {
            // The third call is passed on by the precedent of the second, if that was for want of a plan.
            let (ready, name) = (handles.prepare(call), call.function.name());
            assert_eq!([ready.make(real(name)); 2], [ready.make(global(name)), ready.make(global(name))]);
        }
        assert_eq!(handles.intercepted(&one_row()), 0);
    });
    let events = printed.events();
    assert_eq!(events.len(), 3 * calls.len() + 1, "{events:#?}");
    for (events, call) in events.chunks(3).zip(&calls) {
        assert_eq!(events, [events[0]; 3], "{call:?}");
    }
    assert!(events[events.len() - 1].starts_with("kernel"));
}

#[test]
fn calls_that_cublas_itself_makes_are_not_answered() {
    let printed = run("", &[], |handles| _ = handles.prepare(&with_bias()).make(real("cublasCallLtMatmul")));
    assert_eq!(printed.outline(), "real");
}

#[test]
fn each_gpu_has_its_own_kernels_and_pool_and_an_unknown_one_gets_the_library() {
    let printed = run("", &[], |_| {
        for context in [1, 2, 3, 0] {
            let work = move || {
                driver("cuCtxSetCurrent", context, 0);
                let handles = Handles::new();
                assert_eq!([one_row(), split_sums(context)].map(|call| handles.intercepted(&call)), [0; 2]);
            };
            std::thread::spawn(work).join().unwrap();
        }
    });
    assert_eq!(printed.outline(), "kernel borrow real return kernel borrow real return real real real real");
    for (events, gpu) in printed.events().chunks(4).zip([1, 2]) {
        assert!(events[0].contains(&format!("context={gpu}")) && events[2].starts_with("real Lt"));
        assert_eq!(
            [events[1], events[3]],
            [format!("borrow pool={gpu} stream={gpu}"), format!("return stream={gpu}")]
        );
    }
}

#[test]
fn a_plan_uses_the_callers_workspace_if_that_is_enough() {
    let printed = run("", &[], |handles| {
        handles.intercepted(
            &split_sums(0).with(|it| (it.function, it.workspace) = (Function::LtMatmul, (0xe000, 8192))),
        );
    });
    assert_eq!(printed.events(), ["real Lt stream=0 [a000, b000, c000, c000] workspace=e000"]);
}

#[test]
fn each_living_graph_has_a_workspace_of_its_own() {
    let printed = run("", &[], |handles| {
        let capture = || {
            let mut graph = 0_usize;
            driver("cuStreamBeginCapture_v2", 7, 0);
            assert_eq!([(); 2].map(|()| handles.intercepted(&split_sums(7))), [0; 2]);
            driver("cuStreamEndCapture", 7, (&raw mut graph).expose_provenance());
            graph
        };
        let first = capture();
        capture();
        driver("cuGraphDestroy", first, 0);
        capture();
    });
    assert_eq!(printed.outline(), "allocate real real allocate real real real real");
    let workspaces =
        Vec::from_iter(printed.events().into_iter().filter_map(|it| Some(it.split_once("workspace=")?.1)));
    let (first, second) = (workspaces[0], workspaces[2]);
    assert_eq!(workspaces, [first, first, second, second, first, first]);
    assert_eq!(BTreeSet::from_iter(workspaces).len(), 2);
}

#[test]
fn the_library_takes_over_from_a_plan_that_fails_unless_that_could_add_twice() {
    let adding = |call: Call| call.with(|it| it.beta = 1.0);
    let in_two_launches = adding(Call::linear(BF16, 128, 512, 4096));
    let without_memory = run("memory", &[("MEMORY_IS_FULL", "1")], |handles| {
        assert_eq!(handles.intercepted(&in_two_launches), 0)
    });
    let failing = run("launch", &[("LAUNCHES_FAIL", "1")], |handles| {
        let calls = [adding(one_row()), split_sums(0), in_two_launches.clone()];
        assert_eq!(calls.map(|call| handles.intercepted(&call)), [0, 0, 13]);
    });
    assert!(without_memory.outline() == "real" && without_memory.events()[0].contains("GemmEx"));
    assert_eq!(failing.outline(), "real borrow return real borrow return");
}

#[test]
fn a_call_with_no_plan_does_not_keep_its_transposed_twin_from_having_one() {
    let printed = run("", &[], |handles| {
        for transa in [0, 1, 0, 1] {
            handles.intercepted(
                &one_row().with(|it| (it.function, it.operations[0]) = (Function::LtMatmul, transa)),
            );
        }
    });
    assert_eq!(printed.outline(), "real kernel real kernel");
}

#[test]
fn under_ld_preload_each_caller_keeps_its_own_version_of_cublas() {
    let library = std::env::current_exe().unwrap().with_file_name("libpreload.so");
    let mut program = Command::new(FOLDER.join("interpreter"));
    program.args(["plugin.so.12", "plugin.so.13"]).env("LD_LIBRARY_PATH", &*FOLDER);
    let printed = Printed::of(program.env("LD_PRELOAD", library).env("PRETUNE_INTERCEPT_REPORT", "1"));
    let starts = ["kernel few_rows", "real 12", "kernel few_rows", "real 13"];
    assert!(
        printed.events().iter().zip(starts).all(|(event, start)| event.starts_with(start)),
        "{}",
        printed.stdout
    );
    assert_eq!((printed.events().len(), printed.totals()), (4, [2, 0, 2]));
}
