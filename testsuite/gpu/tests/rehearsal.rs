//! The suite itself works, and can fail.

use std::process::Command;

#[test]
fn a_rehearsal_passes_until_a_cubin_is_swapped() {
    let directory = tempfile::tempdir().unwrap();
    let suite = |arguments: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_recubin-gpu-suite"));
        let output = command.arg("--kernels").arg(directory.path()).args(arguments.split(' ')).output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    assert_eq!(suite("--prepare --only independent,bits"), (Some(0), String::new()));
    let (status, printed) = suite("--rehearse --only independent,bits");
    assert!(
        status == Some(0) && printed.contains("| spin_lock | ") && printed.contains("| bits | sm_61 | "),
        "{printed}"
    );

    assert_eq!(suite("--prepare --only bugs").0, Some(0));
    let checked =
        ["missing_barrier", "missing_barrier_fixed"].map(|kernel| suite(&format!("--rehearse --check {kernel}")).0);
    assert_eq!(checked, [Some(1), Some(0)]);

    let path = |sm| directory.path().join(format!("independent.sm_{sm}.cubin"));
    std::fs::copy(path(70), path(80)).unwrap();
    let (status, printed) = suite("--rehearse --only independent");
    assert!(status == Some(1) && printed.contains("FAILED warp_reductions from sm_80"), "{printed}");
}
