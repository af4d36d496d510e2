//! A table refuses the calls on which the default is known to go wrong, wherever it can recognise them.

use crate::support::deploy::deploy;
use crate::support::project::{Project, TUNE, VERIFY};
use crate::support::shortcut::{DOUBLE, FLOATS, project, served};

/// Makes an op that multiplies by `factor`. Both of its plans multiply by `used` instead.
fn scaling(sample: &str, used: &str) -> Project {
    let (parameters, body) = (format!("{FLOATS}, factor: f32"), |factor| DOUBLE.replace("2.0", factor));
    let project = project("[64, 128]", &parameters, &body(used), &body(used));
    project.write("plain.rs", format!("pub fn plain({parameters}) {{ {} }}", body("factor")));
    let scalar = format!(r#"access: Read), Scalar(name: "factor", of: F32, sample: {sample})"#);
    project.edit("op.ron", "access: Read)", &scalar);
    project
}

#[test]
fn plans_that_fail_with_the_default_on_a_scalar_get_a_guard() {
    for (sample, used, guard) in [
        ("2.0", "factor.abs()", "factor >= 0"),
        ("0.5", "factor.clamp(0.1, 1.0)", "0 < factor <= 1"),
        ("0.5", "0.5", "factor == 0.5"),
    ] {
        let project = scaling(sample, used);
        project.run(TUNE).succeeds().says(&format!("goes wrong unless {guard}, which"));
        assert_eq!(served(&project, ["64", "128"]), ["fast"; 2]);
        assert_eq!(project.results().devices[0].restrictions.len(), 2);
        project.run(VERIFY).succeeds();
    }
}

#[test]
fn a_table_refuses_a_scalar_that_its_default_ignores() {
    let project = scaling("0.1", "0.1");
    project.tune("");
    let main = "let table = op::Table::for_host().unwrap();
        for n in [64, 5] {
            let run = |factor| table.run(op::Key { n }, &mut [0.0; 64], &[1.0; 64], factor);
            assert!(run(0.1).is_ok() && run(0.2).unwrap_err().to_string().contains(\"requires that factor == 0.1\"));
        }";
    deploy(&project, "op", main);
}

#[test]
fn a_default_that_ignores_a_scalar_whose_sample_follows_the_key_is_rejected() {
    let project = scaling("\"1 / n\"", "1.0 / n");
    project.edit("k.rs", "let started", "let n = x.len() as f32; let started");
    project.run(TUNE).fails_with("with `factor` = ");
}

#[test]
fn a_default_that_pads_a_maximum_with_zeros_is_kept_from_sizes_with_a_tail() {
    let maximum = "out[0] = x.iter().fold(f32::MIN, |a, &b| a.max(b))";
    let padded = format!("{maximum}; if x.len() % 8 != 0 {{ out[0] = out[0].max(0.0) }}");
    let project = project("[4096]", FLOATS, &padded, &padded);
    project.write("plain.rs", format!("pub fn plain({FLOATS}) {{ {maximum} }}"));
    project.edit("op.ron", r#"len: "n", access: Write"#, "len: 1, access: Write");
    project.edit("op.ron", "default:", r#"require: ["n >= 64"], default:"#);
    project.run(TUNE).succeeds();
    assert_eq!(served(&project, ["1001", "1000"]), ["none", "default"]);
}

/// Makes an op whose default is fast but has a fault, and whose other plan is slow.
fn with_a_fast_default(shapes: &str, fault: &str, fault_of_the_other: &str) -> Project {
    let spoiled = |when| format!("{DOUBLE}; let n = x.len(); if {when} {{ out[0] += 1e9 }}");
    let project = project(
        shapes,
        FLOATS,
        &spoiled(fault_of_the_other),
        &(spoiled(fault) + "; while started.elapsed().as_micros() < 60 {}"),
    );
    project.write("plain.rs", format!("pub fn plain({FLOATS}) {{ {DOUBLE} }}"));
    project.edit("op.ron", r#"default: {"FAST": 0}"#, r#"default: {"FAST": 1}"#);
    project
}

#[test]
fn a_slow_plan_stands_in_for_a_default_that_has_a_guard() {
    // `served` calls the slow plan the default.
    for (shapes, flags) in [("[64]", ""), ("[64, 128, 512]", ""), ("[64, 128]", "--predict exact")] {
        let project = with_a_fast_default(shapes, "n % 4 != 0", "false");
        project.tune(flags);
        assert_eq!(served(&project, ["100", "101", "100001"]), ["fast", "default", "default"]);
        project.run(VERIFY).succeeds();
    }
    let project = with_a_fast_default("[64]", "false", "false");
    project.edit("op.ron", "default:", r#"require: ["FAST == 0 or alignment(x) >= 16"], default:"#);
    project.tune("");
    let main = "#[repr(align(16))] struct Aligned([f32; 8]);
        let (table, x, mut out) = (op::Table::for_host().unwrap(), Aligned([1.0; 8]), [0.0; 7]);
        assert_eq!(table.run(op::Key { n: 7 }, &mut out, &x.0[1..]), Ok(pretune::Origin::Predicted));
        assert_eq!(out, [2.0; 7]);";
    deploy(&project, "op", main);
}

#[test]
fn no_plan_stands_in_where_it_shares_the_fault_of_the_default() {
    let project = with_a_fast_default("[64, 128]", "n % 4 != 0", "n % 4 != 0");
    project.tune("");
    assert_eq!(served(&project, ["100", "101"]), ["fast", "none"]);
}
