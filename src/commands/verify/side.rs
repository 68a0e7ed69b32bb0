//! Reads the port in a form that can be run.

use std::borrow::Cow;

use anyhow::{Context, Result};
use rayon::prelude::*;
use recubin::binary::{Arch, ImageKind, fatbin};
use recubin::{Ptxas, Target, raise::supports, runs_on};

use super::Args;
use crate::commands::input::{Contents, Input};

/// What PTX is assembled for when we cannot lift its own target.
const STAND_IN: Arch = Arch::new(89);

pub struct Port {
    pub input: Input,
    pub contents: Contents,
    /// Whether ptxas has made the contents from the port's PTX.
    pub is_assembled: bool,
}

impl Port {
    /// Where neither `gpu` nor our lifter can take the port's machine code, its PTX is assembled for one that can.
    pub fn read(args: &Args, gpu: Option<Arch>) -> Result<Self> {
        let mut input = Input { file: args.ported.clone(), from: args.to, kernels: Vec::new() };
        let contents = input.read()?;
        let texts = ptx_to_use(&input, &contents, gpu)?;
        if texts.is_empty() {
            drop(texts);
            return Ok(Self { input, contents, is_assembled: false });
        }
        let ptxas = Ptxas::find(args.ptxas.as_deref()).context("the port can only be run from its PTX")?;
        let assemble = |text: &Cow<'_, [u8]>| {
            let text = String::from_utf8_lossy(text.split(|&byte| byte == 0).next().unwrap_or_default());
            let own = directive(&text, ".target").and_then(|target| target.split(',').next()?.parse().ok());
            let arch = gpu.or(own.filter(|&own| supports(own))).unwrap_or(STAND_IN);
            let retarget = |line| {
                if directive(line, ".target").is_some() { format!(".target {arch}\n") } else { format!("{line}\n") }
            };
            let cubin = ptxas.assemble(&text.lines().map(retarget).collect::<String>(), Target::new(arch)?)?;
            Ok(fatbin::Builder::default().cubin(arch, &cubin).finish())
        };
        let modules: Vec<Result<_>> = texts.par_iter().map(assemble).collect();
        let modules = modules.into_iter().collect::<Result<Vec<_>>>().with_context(|| input.name())?;
        input.from = None;
        Ok(Self { input, contents: modules.concat().into(), is_assembled: true })
    }

    /// What to add to the basis of a comparison.
    pub fn caveat(&self) -> &'static str {
        if self.is_assembled { "; the port's machine code was made for this from its PTX" } else { "" }
    }
}

fn ptx_to_use<'a>(input: &Input, contents: &'a Contents, gpu: Option<Arch>) -> Result<Vec<Cow<'a, [u8]>>> {
    if std::str::from_utf8(contents).is_ok_and(|text| directive(text, ".version").is_some()) {
        return Ok(vec![Cow::Borrowed(contents)]);
    }
    let modules = contents.container().map(|container| container.modules).unwrap_or_default();
    let images = || modules.iter().flat_map(|module| &module.images).filter(|image| input.allows(image.arch));
    let is_usable = |arch| supports(arch) || gpu.is_some_and(|gpu| runs_on(arch, gpu));
    if images().any(|image| image.kind == ImageKind::Cubin && is_usable(image.arch)) {
        return Ok(Vec::new());
    }
    Ok(images().filter(|image| image.kind == ImageKind::Ptx).map(|image| image.data()).collect::<Result<_, _>>()?)
}

/// What follows the first line that starts with `name`.
fn directive<'a>(ptx: &'a str, name: &str) -> Option<&'a str> {
    ptx.lines().find_map(|line| line.trim().strip_prefix(name))
}
