//! The CPU device as a [`Watcher`](crate::Watcher) gets it.

use std::time::Duration;

use recubin_binary::Arch;
use recubin_runtime::{Cpu, Device, Host, Launch, ModuleId, Result};

/// What it loads shares the variables of `home`.
pub struct Beside<'a> {
    pub cpu: &'a mut Cpu,
    pub home: ModuleId,
}

impl Device for Beside<'_> {
    fn name(&self) -> String {
        self.cpu.name()
    }

    fn arch(&self) -> Option<Arch> {
        self.cpu.arch()
    }

    fn allocate(&mut self, size: usize) -> Result<u64> {
        self.cpu.allocate(size)
    }

    fn free(&mut self, address: u64) -> Result<()> {
        self.cpu.free(address)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.cpu.write(address, bytes)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.cpu.read(address, bytes)
    }

    fn load(&mut self, image: &[u8]) -> Result<ModuleId> {
        self.cpu.load_beside(image, self.home)
    }

    fn variable(&self, module: ModuleId, name: &str) -> Result<(u64, usize)> {
        self.cpu.variable(module, name)
    }

    fn launch(&mut self, module: ModuleId, kernel: &str, launch: Launch, parameters: &[u8]) -> Result<Duration> {
        self.cpu.launch(module, kernel, launch, parameters)
    }

    fn serve(
        &mut self,
        module: ModuleId,
        kernel: &str,
        launch: Launch,
        parameters: &[u8],
        host: &dyn Host,
    ) -> Result<Duration> {
        self.cpu.serve(module, kernel, launch, parameters, host)
    }
}
