//! Reads a probe, and compiles one that is CUDA C.

use std::path::Path;
use std::process::{Command, Stdio};

use recubin_llvm::inkwell::support::get_llvm_version;
use recubin_llvm::{Session, bitcode};

use crate::{Error, Result};

/// The target is only one that has every operation of the header. A probe is compiled again with the kernel.
const OPTIONS: &str = "-x cuda --cuda-device-only -nocudainc -nocudalib --cuda-gpu-arch=sm_80 --cuda-feature=+ptx70 \
    -Wno-unknown-cuda-version -std=c++20 -O2 -ffp-contract=off -fno-discard-value-names -fno-ident -S -emit-llvm -o -";

/// A probe as LLVM IR.
#[derive(Clone, Debug, Hash)]
pub struct Probe {
    /// For messages.
    pub name: String,
    /// Text or bitcode.
    pub ir: Vec<u8>,
}

impl Probe {
    /// What probes in CUDA C are compiled against.
    pub const HEADER: &str = include_str!("../include/probe.h");

    /// A probe that is LLVM IR already.
    pub fn new(name: impl Into<String>, ir: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), ir: ir.into() }
    }

    /// Reads LLVM IR, or compiles CUDA C with the clang of our LLVM.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let read = || {
            let contents = std::fs::read(path).map_err(|error| format!("it cannot be read: {error}"))?;
            let is_named_ir =
                path.extension().is_some_and(|it| it.eq_ignore_ascii_case("ll") || it.eq_ignore_ascii_case("bc"));
            if is_named_ir || recubin_llvm::is_llvm_ir(&contents) { Ok(contents) } else { compile(path) }
        };
        match read() {
            Ok(ir) => Ok(Self { name, ir }),
            Err(problem) => Err(Error::Probe { probe: name, problem }),
        }
    }

    /// A copy with other names for some of its symbols and parameters. A parameter that gets no name becomes zero.
    pub fn renamed(&self, names: &[(&str, &str)]) -> Result<Self> {
        let session = Session::default();
        let module = session.parse(&self.ir)?;
        for &(old, new) in names {
            let symbol = module.get_global(old).or_else(|| Some(module.get_function(old)?.as_global_value()));
            symbol.iter().for_each(|symbol| symbol.set_name(new));
            let parameters = module.get_functions().flat_map(|function| function.get_params());
            for parameter in parameters.filter(|it| it.is_int_value() && it.get_name().to_bytes() == old.as_bytes()) {
                let parameter = parameter.into_int_value();
                match new {
                    "" => parameter.replace_all_uses_with(parameter.get_type().const_zero()),
                    _ => parameter.set_name(new),
                }
            }
        }
        Ok(Self::new(&self.name, bitcode(&module)))
    }
}

fn compile(path: &Path) -> Result<Vec<u8>, String> {
    let clang = format!("clang-{}", get_llvm_version().0);
    let run = || {
        let directory = tempfile::tempdir()?;
        let header = directory.path().join("probe.h");
        std::fs::write(&header, Probe::HEADER)?;
        let mut command = Command::new(&clang);
        command.args(OPTIONS.split_whitespace()).arg("-I").arg(directory.path()).arg("-include").arg(header);
        // A relative name could be taken for an option.
        command.arg(Path::new(".").join(path)).stdin(Stdio::null()).output()
    };
    let compiled = run().map_err(|error| format!("CUDA C needs {clang}, which does not run: {error}"))?;
    let messages = String::from_utf8_lossy(&compiled.stderr);
    if !compiled.status.success() {
        return Err(format!("it does not compile:\n{}", messages.trim_end()));
    }
    eprint!("{messages}");
    Ok(compiled.stdout)
}
