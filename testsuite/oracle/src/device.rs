//! Launches whose arguments are known: buffers in, buffers out.

use crate::machine::memory::Memory;
use crate::machine::{Fault, FaultKind, Fill, Launch, Machine, Schedule, coordinates};
use crate::program::Program;
use crate::program::layout::{GRID_BARRIER, PARAMETERS};

/// The most blocks in a launch.
const BLOCK_LIMIT: u64 = 1 << 24;

/// Global memory that lasts over launches. An access outside its buffers and variables is a fault.
///
/// ```
/// use recubin_oracle::{Device, Launch, Module, Order, Program, Schedule};
///
/// let module = Module::parse(
///     ".version 7.0 .target sm_70 .address_size 64
///      .entry count(.param .u64 total) {
///          .reg .b64 p;
///          ld.param.u64 p, [total];
///          red.global.add.u32 [p], 1;
///      }",
/// )?;
/// let program = Program::load(&module, "count")?;
/// let mut device = Device::default();
/// let total = device.allocate(&[0; 4]);
/// device.launch(&program, Launch::linear(2, 50), &[&total.to_le_bytes()], Schedule::Independent(Order::Reverse))?;
/// assert_eq!(device.read(total, 4), Some(vec![100, 0, 0, 0]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Device {
    memory: Memory,
    buffers: u64,
    /// The instructions, over all threads, after which a launch is taken to hang.
    pub step_limit: u64,
    /// Seeds uninitialised registers, shared and local memory: 0 gives zeros, 1 ones, anything else random bits.
    pub junk: u64,
}

impl Default for Device {
    fn default() -> Self {
        Self { memory: Memory::default(), buffers: 0, step_limit: 200_000_000, junk: 2 }
    }
}

impl Device {
    /// Makes a buffer that holds `bytes`. It is aligned to 256 bytes and starts just below a multiple of 4 GiB, so
    /// that a lost carry in an address shows.
    pub fn allocate(&mut self, bytes: &[u8]) -> u64 {
        self.buffers += 1;
        let address = ((0x100 + self.buffers) << 34) - 256;
        self.write(address, bytes);
        address
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        self.memory.upload(address, bytes.iter().copied());
    }

    /// None if any of the bytes lies outside the buffers and variables.
    pub fn read(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        (address..).take(length).map(|address| self.memory.byte(address)).collect()
    }

    /// The address of a `.global` or `.const` variable, for `read` and `write`.
    pub fn variable(&mut self, program: &Program, name: &str) -> Option<u64> {
        self.load_variables(program);
        program.layout.residents.iter().find(|it| it.name == name).map(|it| it.address)
    }

    fn load_variables(&mut self, program: &Program) {
        for variable in &program.layout.residents {
            if self.memory.byte(variable.address).is_none() {
                let bytes = variable.data.iter().copied().chain(std::iter::repeat(0));
                self.memory.upload(variable.address, bytes.take(variable.size as usize));
            }
        }
    }

    /// Runs a kernel to its end. Each argument is the bytes of one parameter.
    pub fn launch(
        &mut self,
        program: &Program,
        launch: Launch,
        arguments: &[&[u8]],
        schedule: Schedule,
    ) -> Result<(), Fault> {
        if !program.parameters().iter().map(|place| place.len()).eq(arguments.iter().map(|bytes| bytes.len())) {
            return Err(FaultKind::BadLaunch("the arguments do not have the sizes of the parameters").into());
        }
        let blocks = launch.grid.iter().fold(1, |product: u64, &size| product.saturating_mul(size.into()));
        if blocks > BLOCK_LIMIT {
            return Err(FaultKind::BadLaunch("it has more than 2^24 blocks").into());
        }
        self.load_variables(program);
        self.write(GRID_BARRIER, &[0; 8]);
        // Machine code reads parameters in whole words, padding included.
        self.write(PARAMETERS, &vec![0xa5; program.layout.parameter_size.next_multiple_of(16) as usize]);
        for (place, bytes) in program.parameters().iter().zip(arguments) {
            self.write(PARAMETERS + u64::from(place.start), bytes);
        }
        let mut machine = Machine::new(program, launch, schedule, std::mem::take(&mut self.memory), Fill::Nothing);
        (machine.step_limit, machine.latitude.junk) = (self.step_limit, self.junk);
        let outcome = machine.run(&(0..blocks).map(|index| coordinates(index, launch.grid)).collect::<Vec<_>>());
        self.memory = machine.memory;
        outcome
    }
}
