//! The LLVM passes: one joins probes into a library of hooks, and one inlines that library into a lifted module.

use std::fmt::Write;
use std::hash::{Hash, Hasher};

use recubin_llvm::emit::{PROBE_MEMORY, hook_name};
use recubin_llvm::inkwell::AddressSpace;
use recubin_llvm::inkwell::attributes::{Attribute, AttributeLoc};
use recubin_llvm::inkwell::builder::BuilderError;
use recubin_llvm::inkwell::module::{Linkage, Module};
use recubin_llvm::inkwell::values::{BasicValue, FunctionValue, GlobalValue};
use recubin_llvm::{Passes, Product, Session, Target, bitcode, prepare};
use recubin_raise::marks::{Fact, Hook, Position, Term};

use crate::symbols::{self, Output};
use crate::{Error, Header, Probe, Result};

/// The bytes that each probe keeps in a thread: `KEPT` of the header, in words.
const KEPT_SIZE: usize = 64;
const SHARED_SPACE: u16 = 3;
/// Enough to put the facts in place, and to keep a thread's memory in registers.
const INLINE: &str =
    "always-inline,function(sroa,instcombine<no-verify-fixpoint>,simplifycfg,sroa,early-cse),globaldce";

/// What the CPU device does by itself.
const NATIVE: &str =
    "declare void @probe.send(i64, i64, i64, i64) nounwind willreturn memory(inaccessiblemem: readwrite)";

/// The device that instrumented code is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flavour {
    /// Any, the CPU device included.
    Portable,
    /// The CPU device alone, which has faster ways to count and to send messages.
    Cpu,
}

impl Flavour {
    /// The fastest for a device.
    pub fn of(device: &dyn recubin_runtime::Device) -> Self {
        if device.arch().is_some() { Self::Portable } else { Self::Cpu }
    }
}

/// Probes that are ready to be woven into modules. Hooks at one place run in the order of their probes.
#[derive(Clone, Debug)]
pub struct Probes {
    hooks: Vec<Hook>,
    /// By name. The place of a log or an interrupt here is the tag of its messages.
    pub(crate) outputs: Vec<(String, Output)>,
    library: Vec<u8>,
    memory_size: usize,
}

impl Hash for Probes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (format!("{:?}", self.hooks), &self.library).hash(state);
    }
}

impl Probes {
    /// Checks the probes, and joins them.
    pub fn new(probes: &[Probe], flavour: Flavour) -> Result<Self> {
        let session = Session::default();
        let mut joined = Self { hooks: Vec::new(), outputs: Vec::new(), library: Vec::new(), memory_size: 0 };
        let library = parse(&session, include_str!("counter.ll"))?;
        for probe in probes {
            joined
                .add(&session, &library, probe)
                .map_err(|problem| Error::Probe { probe: probe.name.clone(), problem })?;
        }
        let is_used =
            |name| library.get_function(name).is_some_and(|it| it.as_global_value().get_first_use().is_some());
        if flavour == Flavour::Cpu {
            declare_native(&session, &library)?;
        } else if is_used("probe.send") || is_used("probe.ask") {
            session.link(&library, parse(&session, include_str!("channel.ll"))?)?;
        }
        joined.library = bitcode(&library);
        Ok(joined)
    }

    /// Where the lifter is to put marks.
    pub fn hooks(&self) -> &[Hook] {
        &self.hooks
    }

    /// The names of the host's functions that the probes call.
    pub fn interrupts(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().filter(|(_, output)| *output == Output::Interrupt).map(|(name, _)| name.as_str())
    }

    fn add<'s>(&mut self, session: &'s Session, library: &Module<'s>, probe: &Probe) -> Result<(), String> {
        let module = session.parse(&probe.ir).map_err(|error| error.to_string())?;
        let triple = module.get_triple().as_str().to_string_lossy().into_owned();
        if !triple.is_empty() && !triple.starts_with("nvptx64") {
            return Err(format!("it is compiled for {triple}, not for nvptx64"));
        }
        prepare(&module);
        module.verify().map_err(|error| format!("it is not valid LLVM IR: {}", error.to_string_lossy().trim()))?;
        module.strip_debug_info();

        let (mut glue, first_hook) = (String::new(), self.hooks.len());
        for variable in module.get_globals() {
            glue += &self.add_variable(variable)?;
        }
        for function in module.get_functions() {
            let name = function.get_name().to_string_lossy().into_owned();
            if function.count_basic_blocks() == 0 {
                let is_supplied = ["vprintf", "probe.add", "probe.send", "probe.ask", "probe.tally"].contains(&&*name);
                if !is_supplied && !name.starts_with("llvm.") {
                    return Err(format!("it calls {name:?}, which it does not define"));
                }
                continue;
            }
            ["target-cpu", "target-features"]
                .iter()
                .for_each(|key| function.remove_string_attribute(AttributeLoc::Function, key));
            inline_always(&module, function);
            match symbols::hook(&name) {
                Some(place) => glue += &self.add_hook(probe, function, place?)?,
                None => function.set_linkage(Linkage::Internal),
            }
        }
        if self.hooks.len() == first_hook {
            return Err("it has no hook".into());
        }
        if self.hooks[first_hook..].iter().any(|hook| hook.facts.contains(&Fact::Memory)) {
            self.memory_size += KEPT_SIZE;
        }
        let linked = parse(session, &glue).and_then(|glue| session.link(&module, glue));
        let outputs = module.get_globals().filter(|it| it.get_name().to_bytes().starts_with(b"probe.output."));
        outputs.for_each(|output| output.set_linkage(Linkage::Internal));
        linked.and_then(|()| session.link(library, module)).map_err(|error| error.to_string())
    }

    /// Returns the definitions that the variable needs.
    fn add_variable(&mut self, variable: GlobalValue<'_>) -> Result<String, String> {
        let symbol = variable.get_name().to_string_lossy().into_owned();
        let space = variable.as_pointer_value().get_type().get_address_space();
        let Some((name, output)) = symbols::output(&symbol).transpose()? else {
            if space == AddressSpace::from(SHARED_SPACE) || variable.is_declaration() {
                return Err(format!("its variable {symbol:?} must be defined, and not be in shared memory"));
            } else if !variable.is_constant() && !symbol.starts_with("llvm.") {
                variable.set_name(&format!("recubin_probe_{}", symbol.replace('.', "_")));
                variable.set_linkage(Linkage::WeakAny);
            } else if !symbol.starts_with("llvm.") {
                variable.set_linkage(Linkage::Internal);
            }
            return Ok(String::new());
        };
        let tag = self.outputs.len();
        if self.outputs.iter().any(|(other, _)| *other == name) {
            return Err(format!("two outputs are named {name:?}"));
        } else if tag == usize::from(Header::FIRST_FREE_TAG) {
            return Err(format!("there can be at most {tag} counters, logs and interrupts"));
        }
        variable.set_name(&format!("probe.output.{tag}"));
        // clang puts what is `const` among the constants.
        let space = if space == AddressSpace::from(4) { 4 } else { u8::from(space == AddressSpace::from(1)) };
        let head = format!("@probe.output.{tag} = addrspace({space}) constant");
        let definitions = match output {
            Output::Counter { scope, width } => format!(
                "@recubin_counter_{name} = weak addrspace(1) externally_initialized global [4 x i64] zeroinitializer, align 8
                 {head} {{ i32, i32, ptr addrspace(1) }} {{ i32 {}, i32 {width}, ptr addrspace(1) @recubin_counter_{name} }}\n",
                scope as u32
            ),
            _ => format!("{head} i32 {tag}\n"),
        };
        self.outputs.push((name, output));
        Ok(definitions)
    }

    /// Returns the function that marks call, which takes only the facts that `body` uses.
    fn add_hook(
        &mut self,
        probe: &Probe,
        body: FunctionValue<'_>,
        (position, selector): (Position, Vec<Vec<Term>>),
    ) -> Result<String, String> {
        let symbol = body.get_name().to_string_lossy().into_owned();
        let title = symbol.trim_start_matches('\u{1}').split_inclusive(')').next().unwrap_or_default();
        let (mut facts, mut parameters, mut arguments, mut types) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for parameter in body.get_param_iter() {
            let (name, found) =
                (parameter.get_name().to_string_lossy(), parameter.get_type().print_to_string().to_string());
            let is_used = parameter.get_first_use().is_some();
            match symbols::fact(&name).filter(|_| is_used) {
                None if !is_used => arguments.push(format!("{found} zeroinitializer")),
                None => return Err(format!("{title} has a parameter {name:?}, which is no fact")),
                Some((_, ty)) if ty != found => return Err(format!("{title} must take `{name}` as {ty}")),
                Some((fact, _)) if !symbols::exists(fact, position) => {
                    return Err(format!("{title} asks for `{name}`, which only a hook at an instruction has"));
                }
                Some((fact, ty)) => {
                    facts.push(fact);
                    parameters.push(format!("{ty} %{name}"));
                    arguments.push(if fact == Fact::Memory { "ptr %own".into() } else { format!("{ty} %{name}") });
                }
            }
            types.push(found);
        }
        let result = if position == Position::Gate { "i32" } else { "void" };
        if body.get_type().get_return_type().map_or("void".into(), |ty| ty.print_to_string().to_string()) != result {
            return Err(format!("{title} must return {result}"));
        }
        let (name, mut text) = (hook_name(self.hooks.len()), String::new());
        body.as_global_value().set_name(&format!("{name}.body"));
        body.set_linkage(Linkage::External);
        _ = writeln!(text, "declare {result} @{name}.body({})", types.join(", "));
        _ = writeln!(text, "define {result} @{name}({}) alwaysinline convergent {{", parameters.join(", "));
        if facts.contains(&Fact::Memory) {
            _ = writeln!(text, "%own = getelementptr i8, ptr %kept, i64 {}", self.memory_size);
        }
        let (keep, answer) = if position == Position::Gate { ("%answer = ", "%answer") } else { ("", "") };
        _ = writeln!(text, "{keep}call {result} @{name}.body({})\nret {result} {answer}\n}}", arguments.join(", "));
        self.hooks.push(Hook { name: format!("{title} of {}", probe.name), position, selector, facts });
        Ok(text)
    }

    /// Puts the hooks in the place of the marks of a module that was lifted with [`Probes::hooks`].
    pub fn weave<'s>(
        &self,
        session: &'s Session,
        module: Module<'s>,
        target: Target,
    ) -> recubin_llvm::Result<Module<'s>> {
        session.link(&module, session.parse(&self.library)?)?;
        self.give_memory(&module).map_err(|error| recubin_llvm::Error::Rejected(error.to_string()))?;
        for function in module.get_functions().filter(|it| it.count_basic_blocks() > 0) {
            if function.get_name().to_bytes().starts_with(b"probe.") {
                function.set_linkage(Linkage::Internal);
            }
        }
        Passes { pipeline: Some(INLINE.into()), ..Passes::default() }.run(session, module, target, Product::Bitcode)
    }

    /// Gives each thread of a kernel that asks for it zeros on its stack.
    fn give_memory(&self, module: &Module<'_>) -> Result<(), BuilderError> {
        let Some(function) = module.get_function(PROBE_MEMORY) else { return Ok(()) };
        let (context, builder) = (module.get_context(), module.get_context().create_builder());
        let words = context.i64_type().array_type(self.memory_size as u32 / 8);
        while let Some(call) = function
            .as_global_value()
            .get_first_use()
            .and_then(|it| it.get_user().into_pointer_value().as_instruction())
        {
            builder.position_before(&call);
            let memory = builder.build_alloca(words, "kept")?;
            builder.build_store(memory, words.const_zero())?;
            memory.as_instruction().iter().for_each(|memory| call.replace_all_uses_with(memory));
            call.erase_from_basic_block();
        }
        Ok(())
    }
}

fn parse<'s>(session: &'s Session, text: &str) -> recubin_llvm::Result<Module<'s>> {
    session.parse(text.as_bytes()).inspect(prepare)
}

fn inline_always(module: &Module<'_>, function: FunctionValue<'_>) {
    let [never, unoptimised, always] = ["noinline", "optnone", "alwaysinline"].map(Attribute::get_named_enum_kind_id);
    [never, unoptimised].into_iter().for_each(|kind| function.remove_enum_attribute(AttributeLoc::Function, kind));
    function.add_attribute(AttributeLoc::Function, module.get_context().create_enum_attribute(always, 0));
}

/// Tells the optimiser that a message touches no memory of the kernel's.
fn declare_native(session: &Session, library: &Module<'_>) -> recubin_llvm::Result<()> {
    let native = parse(session, NATIVE)?;
    if let Some((model, function)) = native.get_function("probe.send").zip(library.get_function("probe.send")) {
        model
            .attributes(AttributeLoc::Function)
            .into_iter()
            .for_each(|it| function.add_attribute(AttributeLoc::Function, it));
    }
    Ok(())
}
