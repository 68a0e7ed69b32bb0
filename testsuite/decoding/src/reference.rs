//! NVIDIA's tools, and a cache of what `cuobjdump -sass` prints.

use std::fs;
use std::hash::BuildHasher;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// `nvdisasm` or `cuobjdump`, in the newest pinned version that reads all of a family.
pub fn tool(name: &str, sm: u32) -> Result<PathBuf> {
    Ok(recubin_toolchain::install(&format!("{name}-{}", if sm < 50 { "11.8" } else { "12.9" }))?)
}

/// What cuobjdump says of a cubin, as [`essence`] keeps it.
pub fn listing(cubin: &[u8], sm: u32) -> Result<String> {
    let directory = recubin_toolchain::cache_dir()?.join("listings-1");
    let path = directory.join(format!("{:016x}-{}", rustc_hash::FxBuildHasher.hash_one(cubin), cubin.len()));
    if let Ok(packed) = fs::read(&path) {
        return Ok(String::from_utf8(lz4_flex::block::decompress_size_prepended(&packed)?)?);
    }
    let mut input = NamedTempFile::new()?;
    input.write_all(cubin)?;
    let cuobjdump = tool("cuobjdump", sm)?;
    // It finds nvdisasm through the path.
    let tools = cuobjdump.parent().context("cuobjdump is in no directory")?;
    let output = Command::new(&cuobjdump).arg("-sass").arg(input.path()).env("PATH", tools).output()?;
    ensure!(output.status.success(), "cuobjdump failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    let text = essence(&String::from_utf8(output.stdout)?);
    fs::create_dir_all(&directory)?;
    let mut cached = NamedTempFile::new_in(&directory)?;
    cached.write_all(&lz4_flex::block::compress_prepend_size(text.as_bytes()))?;
    cached.persist(path)?;
    Ok(text)
}

/// A line for each function's heading and for each of its instructions, without addresses and encodings.
pub fn essence(listing: &str) -> String {
    let mut text = String::new();
    for line in listing.lines() {
        let instruction = line.strip_prefix("        /*").and_then(|line| line.split_once('/'));
        let instruction =
            instruction.map(|(_, rest)| rest.trim_end_matches('/').rsplit_once('/').unwrap_or((rest, "")).0);
        if let Some(kept) = instruction.or_else(|| line.starts_with("\t\tFunction").then_some(line)) {
            text.extend([kept.trim_ascii(), "\n"]);
        }
    }
    text
}
