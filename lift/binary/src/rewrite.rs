//! Writes a file of any kind back with other fatbins in it.

use crate::{Container, ContainerKind, Error, Module, Result, archive, linked, object, wheel};

/// Whether a module can be given a new fatbin where it lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// It can.
    Replaceable,
    /// It can, but no wrapper or other pointer leads to it. Host code that has its address built in keeps the old one.
    Unreferenced,
    /// It awaits device linking.
    Unlinked,
    /// It is a cubin on its own, which has room for one image.
    Cubin,
    /// It lies in a Windows file.
    Windows,
}

/// A module, and its new fatbin if it has one.
pub(crate) type Change<'a> = (&'a Module<'a>, Option<&'a [u8]>);

impl Container<'_> {
    /// The placement of each module. Fails on the faults that would fail [`Container::rewrite`], short of writing.
    pub fn placements(&self) -> Result<Vec<Placement>> {
        let all = |placement| Ok(vec![placement; self.modules.len()]);
        match self.kind {
            ContainerKind::Archive | ContainerKind::Wheel => {
                let members =
                    self.members.iter().map(|it| it.container.placements().map_err(|e| e.in_member(&it.name)));
                Ok(members.collect::<Result<Vec<_>>>()?.concat())
            }
            ContainerKind::Cubin => all(Placement::Cubin),
            _ if self.modules.iter().any(|module| module.relocatable) => all(Placement::Unlinked),
            ContainerKind::Windows => all(Placement::Windows),
            ContainerKind::Fatbin | ContainerKind::Object => all(Placement::Replaceable),
            ContainerKind::Library | ContainerKind::Executable => linked::placements(self.file, &self.modules),
        }
    }

    /// The same file, in which each module has the fatbin at its place in `fatbins`, or keeps its own for `None`.
    pub fn rewrite(&self, fatbins: &[Option<&[u8]>]) -> Result<Vec<u8>> {
        assert_eq!(fatbins.len(), self.modules.len(), "there must be an entry for each module");
        let changes: Vec<Change<'_>> = self.modules.iter().zip(fatbins.iter().copied()).collect();
        if !changes.iter().any(is_changed) {
            return Ok(self.file.to_vec());
        }
        match self.kind {
            ContainerKind::Archive => archive::rewrite(self.file, self.rewrite_members(fatbins)?),
            ContainerKind::Wheel => wheel::rewrite(self.file, self.rewrite_members(fatbins)?),
            ContainerKind::Cubin | ContainerKind::Windows => {
                Err(Error::Unsupported(format!("rewriting a {}", self.kind)))
            }
            _ if self.modules.iter().any(|module| module.relocatable) => {
                Err(Error::Unsupported("rewriting code that awaits device linking".into()))
            }
            ContainerKind::Fatbin => Ok(splice(self.file, 0, &changes)),
            ContainerKind::Object => object::rewrite(self.file, &changes),
            ContainerKind::Library | ContainerKind::Executable => linked::rewrite(self.file, &changes),
        }
    }

    /// The members that change, by their places.
    fn rewrite_members(&self, mut fatbins: &[Option<&[u8]>]) -> Result<Vec<(usize, Vec<u8>)>> {
        let mut changed = Vec::new();
        for member in &self.members {
            let (own, rest) = fatbins.split_at(member.container.modules.len());
            fatbins = rest;
            if member.container.modules.iter().zip(own.iter().copied()).any(|change| is_changed(&change)) {
                changed.push((member.index, member.container.rewrite(own).map_err(|e| e.in_member(&member.name))?));
            }
        }
        Ok(changed)
    }
}

fn is_changed((module, fatbin): &Change<'_>) -> bool {
    fatbin.is_some_and(|fatbin| fatbin != module.stored)
}

/// A run of fatbins, which lies at `base` in its file, with these changes to it. The padding between them stays.
pub(crate) fn splice(run: &[u8], base: u64, changes: &[Change<'_>]) -> Vec<u8> {
    let (mut out, mut copied) = (Vec::new(), 0);
    for (module, fatbin) in changes {
        let start = (module.offset - base) as usize;
        out.extend_from_slice(&run[copied..start]);
        out.extend_from_slice(fatbin.unwrap_or(module.stored));
        copied = start + module.stored.len();
    }
    out.extend_from_slice(&run[copied..]);
    out
}
