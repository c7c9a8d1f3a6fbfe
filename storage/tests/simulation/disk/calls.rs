//! The storage traits, on the simulated disk.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use sdp_storage::{Disk, DiskFile, Space};

use super::file::File;
use super::{Entry, Fault, Lie, SimulatedDisk, State, is_in};

impl State {
    /// Takes one step. If a fault strikes at it, `partly` does what the call still did.
    fn step_or(&mut self, partly: impl FnOnce(&mut Self, Fault)) -> io::Result<()> {
        if self.down.is_some() {
            return Err(io::Error::other("the process is gone"));
        }
        self.steps += 1;
        let Some(fault) = self.plan.remove(&self.steps) else {
            return Ok(());
        };
        partly(self, fault);
        self.struck.push(fault);
        if matches!(fault, Fault::PowerCut | Fault::Kill) {
            self.down = Some(fault);
        }
        Err(io::Error::from_raw_os_error(if fault == Fault::NoSpace {
            28
        } else {
            5
        }))
    }

    fn step(&mut self) -> io::Result<()> {
        self.step_or(|_, _| {})
    }

    fn needs_space(&self) -> io::Result<()> {
        if self.full {
            Err(ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }

    fn folder(&self, path: &Path) -> io::Result<()> {
        match self.live.get(path) {
            Some(Entry::Folder) => Ok(()),
            Some(Entry::File(_)) => Err(ErrorKind::NotADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    fn file(&self, path: &Path) -> io::Result<usize> {
        match self.live.get(path) {
            Some(Entry::File(file)) => Ok(*file),
            Some(Entry::Folder) => Err(ErrorKind::IsADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    fn name(&mut self, path: &Path, file: usize) -> io::Result<()> {
        self.folder(path.parent().unwrap())?;
        if self.live.contains_key(path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.live.insert(path.to_owned(), Entry::File(file));
        Ok(())
    }
}

impl Disk for SimulatedDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        for folder in dir.ancestors() {
            if !state.live.contains_key(folder) {
                state.needs_space()?;
                state.live.insert(folder.to_owned(), Entry::Folder);
            }
        }
        state.folder(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<(String, u64)>> {
        let state = &mut *self.state();
        state.step()?;
        state.folder(dir)?;
        let mut files = Vec::new();
        for path in state.live.keys().filter(|path| is_in(path, dir)) {
            if let Ok(file) = state.file(path) {
                let name = path.file_name().unwrap().to_string_lossy().into_owned();
                files.push((name, state.files[file].live.len() as u64));
            }
        }
        state.rng.shuffle(&mut files);
        Ok(files)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.state();
        state.step()?;
        let file = state.files.len();
        state.name(path, file)?;
        state.files.push(File::default());
        Ok(Box::new(Handle {
            disk: self.clone(),
            path: path.to_owned(),
            file,
            writable: true,
        }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.state();
        state.step()?;
        let file = state.file(path)?;
        Ok(Box::new(Handle {
            disk: self.clone(),
            path: path.to_owned(),
            file,
            writable: false,
        }))
    }

    fn link(&self, path: &Path, second: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        let file = state.file(path)?;
        state.name(second, file)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        let file = state.file(from)?;
        state.live.remove(from);
        state.live.insert(to.to_owned(), Entry::File(file));
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        let file = state.file(path)?;
        state.last_deleted = state.files[file].durable.clone();
        state.live.remove(path);
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let state = &mut *self.state();
        state.step()?;
        state.folder(dir)?;
        if state.lie != Some(Lie::FolderSync) {
            state.durable.retain(|path, _| !is_in(path, dir));
            let entries = state.live.iter().filter(|(path, _)| is_in(path, dir));
            state
                .durable
                .extend(entries.map(|(path, entry)| (path.clone(), *entry)));
        }
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let mut state = self.state();
        state.step()?;
        Ok(Space {
            block_bytes: 1,
            total_bytes: 1 << 40,
            free_bytes: state.free_bytes() as u64,
        })
    }
}

struct Handle {
    disk: SimulatedDisk,
    path: PathBuf,
    file: usize,
    writable: bool,
}

impl DiskFile for Handle {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let state = &mut *self.disk.state();
        state.step()?;
        let bytes = state.files[self.file]
            .live
            .get(offset as usize..)
            .unwrap_or_default();
        let mut length = bytes.len().min(buffer.len());
        if length > 1 && state.rng.u8(..8) == 0 {
            length = state.rng.usize(1..length);
        }
        buffer[..length].copy_from_slice(&bytes[..length]);
        Ok(length)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        assert!(self.writable, "{} is open for reading", self.path.display());
        let mut state = self.disk.state();
        state.step_or(|state, _| {
            let written = state.rng.usize(..=bytes.len());
            state.files[self.file].write(offset as usize, &bytes[..written]);
        })?;
        if state.free_bytes() < bytes.len() {
            return Err(ErrorKind::StorageFull.into());
        }
        if state
            .failing_folder
            .as_ref()
            .is_some_and(|folder| is_in(&self.path, folder))
        {
            return Err(io::Error::from_raw_os_error(5));
        }
        state.files[self.file].write(offset as usize, bytes);
        Ok(())
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        assert!(self.writable, "{} is open for reading", self.path.display());
        let mut state = self.disk.state();
        state.step()?;
        state.files[self.file].resize(length as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let hook = self.disk.state().before_sync.clone();
        hook.inspect(|hook| hook());
        let mut state = self.disk.state();
        state.step_or(|state, fault| {
            if matches!(fault, Fault::Io | Fault::NoSpace) {
                state.files[self.file].fail_sync(&mut state.rng);
            }
        })?;
        if state.lie != Some(Lie::DataSync) {
            state.files[self.file].sync();
        }
        Ok(())
    }
}
