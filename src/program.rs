//! A module on a device, and launches of its kernels with their arguments checked.

use std::collections::HashMap;
use std::{ops::Range, time::Duration};

use recubin_binary::Cubin;
use recubin_llvm::host::HostModule;
use recubin_runtime::{Device, Launch, ModuleId};

use crate::{Error, Refusal, Result, Source, Translation, Translator, names};

/// The value of a kernel's parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Argument {
    /// These bytes. Numbers convert into this.
    Value(Vec<u8>),
    /// The address of a copy of these bytes on the device. They are copied back after the launch.
    Buffer(Vec<u8>),
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl From<$type> for Argument {
            fn from(number: $type) -> Self {
                Self::Value(number.to_le_bytes().to_vec())
            }
        }
    )*};
}
numbers!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

impl Argument {
    /// The value, or the contents of the buffer.
    pub fn bytes(&self) -> &[u8] {
        let (Self::Value(bytes) | Self::Buffer(bytes)) = self;
        bytes
    }

    fn size(&self) -> u64 {
        if let Self::Value(bytes) = self { bytes.len() as u64 } else { 8 }
    }
}

/// A module that a device has loaded. It must be used with that device.
#[derive(Clone, Debug)]
pub struct Program {
    /// For the device's own calls, such as [`Device::variable`].
    pub module: ModuleId,
    /// The places of each kernel's parameters, or why it was not translated.
    kernels: HashMap<String, Result<Vec<Range<u64>>, Refusal>>,
}

fn signatures(cubin: &Cubin) -> Vec<(String, Vec<Range<u64>>)> {
    let place = |parameter: &recubin_binary::Parameter| {
        parameter.offset.into()..u64::from(parameter.offset) + u64::from(parameter.size)
    };
    cubin.kernels.iter().map(|kernel| (kernel.name.clone(), kernel.parameters.iter().map(place).collect())).collect()
}

impl Program {
    /// Loads a cubin as it is, on a GPU that it [`runs_on`](crate::runs_on).
    pub fn native(gpu: &mut dyn Device, cubin: &[u8]) -> Result<Self> {
        let parsed = Cubin::parse(cubin)?;
        Ok(Self::described(gpu.load(cubin)?, &parsed))
    }

    /// A module that is loaded already, and has the kernels of `cubin`.
    pub fn described(module: ModuleId, cubin: &Cubin) -> Self {
        Self { module, kernels: signatures(cubin).into_iter().map(|(name, places)| (name, Ok(places))).collect() }
    }

    /// Ports a module to a GPU, or lifts it for the CPU, and loads the result.
    pub fn translate<'s>(
        device: &mut dyn Device,
        translator: &Translator<'_>,
        source: impl Into<Source<'s>>,
    ) -> Result<Self> {
        let source = source.into();
        let translation = translator.for_device(device.arch(), source)?;
        let signatures = match source {
            Source::Cubin(cubin) => signatures(cubin),
            Source::Llvm { ir, .. } => HostModule::new(ir)?.kernels,
        };
        let kernels = signatures.into_iter().map(|(name, places)| (name, Ok(places))).collect();
        Ok(Self { module: device.load(&translation.output)?, kernels }.refusing(&translation))
    }

    /// The same, but with the kernels that `translation` refused.
    pub(crate) fn refusing<T>(mut self, translation: &Translation<T>) -> Self {
        self.kernels.extend(translation.refusals().map(|(name, refusal)| (name.to_owned(), Err(refusal.clone()))));
        self
    }

    /// Runs a kernel, and returns the time that it ran. Buffers change only if it finishes.
    pub fn launch(
        &self,
        device: &mut dyn Device,
        kernel: &str,
        launch: Launch,
        arguments: &mut [Argument],
    ) -> Result<Duration> {
        self.with_parameters(device, kernel, arguments, |device, parameters, _| {
            Ok(device.launch(self.module, kernel, launch, parameters)?)
        })
    }

    /// Puts a kernel's arguments on the device for `launch`, which gets its parameters and each buffer's address.
    pub fn with_parameters<T>(
        &self,
        device: &mut dyn Device,
        kernel: &str,
        arguments: &mut [Argument],
        launch: impl FnOnce(&mut dyn Device, &[u8], &[u64]) -> Result<T>,
    ) -> Result<T> {
        let places = self.kernels.get(kernel).ok_or_else(|| Error::NoKernel(kernel.to_owned()))?;
        let places = places
            .as_ref()
            .map_err(|refusal| Error::Refused { kernel: kernel.to_owned(), refusal: refusal.clone() })?;
        check(kernel, places, arguments)?;
        let mut addresses = Vec::new();
        let run = || {
            let mut parameters = vec![0; places.iter().map(|place| place.end).max().unwrap_or(0) as usize];
            for (place, argument) in places.iter().zip(&*arguments) {
                let parameter = &mut parameters[place.start as usize..place.end as usize];
                if let Argument::Buffer(contents) = argument {
                    let address = device.allocate(contents.len())?;
                    addresses.push(address);
                    device.write(address, contents)?;
                    parameter.copy_from_slice(&address.to_le_bytes());
                } else {
                    parameter.copy_from_slice(argument.bytes());
                }
            }
            let launched = launch(device, &parameters, &addresses)?;
            let buffers = arguments
                .iter_mut()
                .filter_map(|it| if let Argument::Buffer(contents) = it { Some(contents) } else { None });
            buffers.zip(&addresses).try_for_each(|(contents, &address)| device.read(address, contents))?;
            Ok(launched)
        };
        let outcome: Result<_> = run();
        let freed = addresses.into_iter().try_for_each(|address| device.free(address));
        outcome.and_then(|launched| Ok(freed.map(|()| launched)?))
    }
}

fn check(kernel: &str, places: &[Range<u64>], arguments: &[Argument]) -> Result<()> {
    let sizes: Vec<_> = places.iter().map(|place| place.end - place.start).collect();
    let problem = match sizes.iter().zip(arguments).position(|(&size, argument)| size != argument.size()) {
        _ if sizes.len() != arguments.len() => format!("{} arguments were given", arguments.len()),
        Some(index) => format!("argument {} has {} bytes", index + 1, arguments[index].size()),
        None => return Ok(()),
    };
    let (name, listed) =
        (names::demangle(kernel).unwrap_or_else(|| kernel.to_owned()), sizes.iter().map(u64::to_string));
    let expected = match sizes.len() {
        0 => "no parameters".to_owned(),
        count => {
            format!("{count} parameters, of {} bytes (a buffer counts as 8)", listed.collect::<Vec<_>>().join(", "))
        }
    };
    Err(Error::Arguments(format!("{problem}, but {} has {expected}", name.escape_debug())))
}
