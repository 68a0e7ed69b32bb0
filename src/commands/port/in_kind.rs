//! Ports a file into a replacement of its own kind, in which every module runs on the targets.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use recubin::binary::{self, Container, ContainerKind, Image, Placement};
use recubin::{Target, Translator, best_image, fatbin_with};

use super::{Args, merge, note_shared_memory};
use crate::commands::need::{Need, Obstacle, module_name};
use crate::commands::output::{Replacement, check_binary};
use crate::commands::report::{ModuleEntry, Ports};
use crate::commands::work::{Code, Module, Work};
use crate::commands::{Outcome, input::Input};

/// What is to become of a module.
struct Plan<'a> {
    module: &'a binary::Module<'a>,
    /// The targets that it needs a port for, each with the image to port.
    ports: Vec<(Target, Image<'a>)>,
    is_idle: bool,
    is_unreferenced: bool,
    obstacle: Option<Obstacle>,
}

pub fn run(args: &Args, container: &Container<'_>, targets: &[Target], translator: Translator<'_>) -> Result<Outcome> {
    let (input, kind) = (&args.input, container.kind);
    ensure!(kind != ContainerKind::Windows, "{}: {}", input.name(), Obstacle::Windows);
    ensure!(input.kernels.is_empty(), "a ported {kind} needs all of its kernels; --kernel goes with --emit");
    check_binary(Some(&args.output))?;
    let plans = plans(input, container, targets)?;
    let replacement = Replacement::open(&args.output, &input.file)?;
    let report = args.report.open(&input.file, Some(replacement.path()))?;

    let work = Work { kind: Some(kind), modules: sources(&plans).with_context(|| input.name())? };
    let needed: Vec<_> = targets.iter().copied().filter(|&it| plans.iter().any(|plan| plan.ports_to(it))).collect();
    let ptxas = (!needed.is_empty()).then(|| args.ptxas(&needed)).transpose()?;
    note_shared_memory(&work, &needed);
    note_exceptions(&plans);

    let steps = |module: &Module| 2 * plans[module.number].ports.len();
    let (fatbins, statuses) = work.translate(translator, steps, |translator, first| {
        let Plan { module, ports, .. } = &plans[first.number];
        let port = |(target, image): &(Target, Image<'_>)| match image.arch == ports[0].1.arch {
            true => translator.addition(first.source(), *target, ptxas.as_ref()),
            false => translator.addition(&image.cubin()?, *target, ptxas.as_ref()),
        };
        merge(ports.iter().map(port))?.try_map(|additions| fatbin_with(Some(module), &additions))
    })?;
    let modules = plans.iter().enumerate().map(|(number, plan)| plan.entry(number)).collect();
    if !report.finish(&work, &statuses, Ports { outputs: &fatbins, targets, modules })? {
        return Ok(Outcome::Refusals);
    }

    let mut changes = vec![None; plans.len()];
    work.modules.iter().zip(&fatbins).for_each(|(module, fatbin)| changes[module.number] = Some(&fatbin[..]));
    let name = replacement.path().display().to_string();
    let ported = statuses.iter().flatten().filter(|kernel| kernel.refusal.is_none()).count();
    let summary = match work.modules.len() {
        0 if plans.iter().all(|plan| plan.obstacle.is_none()) => format!("every module runs already; {name} is a copy"),
        count => format!("{name}: ported {count} of {} modules, with {ported} kernels", plans.len()),
    };
    drop(work);
    replacement.write(&container.rewrite(&changes).with_context(|| input.name())?)?;
    eprintln!("{summary}");
    Ok(Outcome::Done)
}

fn plans<'a>(input: &Input, container: &'a Container<'a>, targets: &[Target]) -> Result<Vec<Plan<'a>>> {
    if input.from.is_some() && container.modules.iter().all(|module| input.candidates(module).is_empty()) {
        return Err(input.nothing_to_pick(container));
    }
    let plan = |(module, placement): (&'a binary::Module<'a>, Placement)| {
        let is_unreferenced = placement == Placement::Unreferenced;
        let mut plan = Plan { module, ports: Vec::new(), is_idle: false, is_unreferenced, obstacle: None };
        for &target in targets {
            let asked = input.from.and_then(|_| best_image(input.candidates(module), Some(target.arch())));
            match Need::of(module, placement, target.arch(), asked) {
                Need::Nothing => {}
                need @ (Need::Port(image) | Need::Idle(image)) => {
                    plan.ports.push((target, image));
                    plan.is_idle = matches!(need, Need::Idle(_));
                }
                Need::Blocked(obstacle) => plan.obstacle = Some(obstacle),
            }
        }
        plan
    };
    let placements = container.placements().with_context(|| input.name())?;
    let mut plans: Vec<_> = container.modules.iter().zip(placements).map(plan).collect();
    // An idle module is ported along with others, but no file is rewritten for it alone.
    let needy = plans.iter().filter(|plan| !plan.is_idle && !plan.ports.is_empty());
    let rewritten: HashSet<_> = needy.map(|plan| &plan.module.member).collect();
    plans.iter_mut().filter(|plan| !rewritten.contains(&plan.module.member)).for_each(|plan| plan.ports.clear());
    Ok(plans)
}

/// The first source of each module that is to be ported.
fn sources(plans: &[Plan<'_>]) -> Result<Vec<Module>> {
    let parse = |(number, plan): (usize, &Plan<'_>)| {
        let cubin = plan.ports.first()?.1.cubin().with_context(|| module_name(number, plan.module));
        Some(cubin.map(|cubin| Module { number, code: Code::Cubin(cubin) }))
    };
    // Collected first, so that the error is the first in the file whatever the number of threads.
    plans.par_iter().enumerate().filter_map(parse).collect::<Vec<_>>().into_iter().collect()
}

fn note_exceptions(plans: &[Plan<'_>]) {
    let unreferenced = plans.iter().filter(|it| it.is_unreferenced && !it.is_idle && !it.ports.is_empty()).count();
    if unreferenced > 0 {
        eprintln!(
            "note: no wrapper or pointer leads to {unreferenced} of the modules; host code that has their addresses \
             built in still gets the old images, unless it runs under `recubin exec`"
        );
    }
    let loose = plans.iter().filter(|plan| plan.obstacle == Some(Obstacle::LooseCubin)).count();
    if loose > 0 {
        eprintln!("note: left {loose} of the members alone: {}", Obstacle::LooseCubin);
    }
}

impl Plan<'_> {
    fn ports_to(&self, target: Target) -> bool {
        self.ports.iter().any(|port| port.0 == target)
    }

    fn entry(&self, number: usize) -> ModuleEntry {
        let status = match self.obstacle {
            Some(obstacle) if obstacle != Obstacle::LooseCubin => "refused",
            _ if self.ports.is_empty() => "unchanged",
            _ => "ported",
        };
        let (member, reason) =
            (self.module.member.as_deref().map(str::to_owned), self.obstacle.map(|it| it.to_string()));
        ModuleEntry { name: module_name(number, self.module), module: number, member, status, reason }
    }
}
