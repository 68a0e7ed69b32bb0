//! Decides what each module of a file needs in order to run on a GPU, for `port` and `info --to`.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};
use recubin::binary::{Arch, Image, Module, ParseArchError, Placement};
use recubin::{Device, Gpu, best_image, runs_on, serves};

/// A GPU as `--to` names it.
#[derive(Clone, Copy)]
pub enum To {
    Arch(Arch),
    /// That of this machine.
    Native,
}

impl FromStr for To {
    type Err = ParseArchError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().eq_ignore_ascii_case("native") { Ok(Self::Native) } else { text.parse().map(Self::Arch) }
    }
}

impl To {
    pub fn arch(self) -> Result<Arch> {
        match self {
            Self::Arch(arch) => Ok(arch),
            Self::Native => Gpu::open().context("--to native")?.arch().context("the GPU has no architecture"),
        }
    }
}

/// What it takes for a module to run on a GPU.
#[derive(Clone, Copy)]
pub enum Need<'a> {
    /// Nothing: it runs there.
    Nothing,
    /// A port of this image.
    Port(Image<'a>),
    /// Nothing, since it is the empty module that device linking leaves, which no host code loads. It can be ported.
    Idle(Image<'a>),
    Blocked(Obstacle),
}

/// Why a module cannot be ported where it lies.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    NoMachineCode,
    Unlinked,
    Windows,
    LooseCubin,
}

impl<'a> Need<'a> {
    /// `asked` is the image that the user wants ported whether or not the module runs already.
    pub fn of(module: &Module<'a>, placement: Placement, gpu: Arch, asked: Option<Image<'a>>) -> Self {
        let runs = match placement {
            Placement::Unlinked => module.cubins().any(|image| runs_on(image.arch, gpu)),
            _ => module.images.is_empty() || module.images.iter().any(|image| serves(image, gpu)),
        };
        let is_empty =
            |image: &Image<'_>| image.cubin().is_ok_and(|it| it.kernels.is_empty() && it.variables.is_empty());
        match (placement, asked.or_else(|| best_image(module.cubins().copied(), Some(gpu)))) {
            _ if runs && asked.is_none() => Self::Nothing,
            (Placement::Unlinked, _) => Self::Blocked(Obstacle::Unlinked),
            (_, None) => Self::Blocked(Obstacle::NoMachineCode),
            (Placement::Windows, _) => Self::Blocked(Obstacle::Windows),
            (Placement::Cubin, _) if module.member.is_some() => Self::Blocked(Obstacle::LooseCubin),
            (Placement::Unreferenced, Some(image)) if is_empty(&image) => Self::Idle(image),
            (_, Some(image)) => Self::Port(image),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoMachineCode => "it has no machine code, and no PTX that is old enough for the GPU",
            Self::Unlinked => "it awaits device linking; link it, and port the linked library or program",
            Self::Windows => "a Windows file cannot be rewritten; port its GPU code alone with --emit fatbin",
            Self::LooseCubin => "a cubin on its own has room for one GPU; unpack it and port it by itself",
        })
    }
}

/// How messages name a module.
pub fn module_name(number: usize, module: &Module<'_>) -> String {
    let member = module.member.as_ref().map(|member| format!(" of {}", member.escape_debug()));
    format!("module {number}{}", member.unwrap_or_default())
}
