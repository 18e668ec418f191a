//! What `mpiexec` or `srun` tells a process through its environment.

use std::env;

const OPEN_MPI_SIZE: &str = "OMPI_COMM_WORLD_SIZE";
/// `srun` comes last, since an `mpiexec` inside an allocation uses it to start its own daemons.
const SIZES: [&str; 3] = [OPEN_MPI_SIZE, "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
/// Launchers that tell the job's size to the library alone still set one of these.
const PMI_VARIABLES: [&str; 3] = ["PMIX_RANK", "PMI_RANK", "PMI_PORT"];
const LOCAL_RANKS: [&str; 4] = ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID"];
const LOCAL_SIZES: [&str; 3] = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE"];

/// The program that started this process as one of several.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Launcher {
    pub size: Option<usize>,
    /// This PE's number among those of its machine.
    pub local_rank: usize,
    pub local_size: usize,
    pub is_open_mpi: bool,
    /// Whether it is an `srun` that offers no PMI, as in a task farm or `srun --pty`, whose tasks are seldom a team.
    pub is_plain_srun: bool,
}

impl Launcher {
    /// `None` if this process runs alone.
    pub fn of_this_process() -> Option<Launcher> {
        Launcher::read(|name| env::var(name).ok())
    }

    /// How many processes of the job run on this machine.
    pub fn processes_here() -> usize {
        Launcher::of_this_process().map_or(1, |launcher| launcher.local_size)
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Option<Launcher> {
        let number = |names: &[&str]| names.iter().find_map(|name| variable(name)?.parse::<usize>().ok());
        let size = number(&SIZES);
        let offers_pmi = PMI_VARIABLES.iter().chain(&SIZES[..2]).any(|name| variable(name).is_some());
        size.map_or(offers_pmi, |size| size > 1).then(|| Launcher {
            size,
            local_rank: number(&LOCAL_RANKS).unwrap_or(0),
            local_size: number(&LOCAL_SIZES).unwrap_or(1),
            is_open_mpi: variable(OPEN_MPI_SIZE).is_some(),
            is_plain_srun: !offers_pmi,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Launcher;

    fn read(variables: &[(&str, &str)]) -> Option<(Option<usize>, usize)> {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        Launcher::read(variable).map(|launcher| (launcher.size, launcher.local_rank))
    }

    #[test]
    fn a_batch_script_or_a_job_of_one_is_alone() {
        assert_eq!(read(&[("SLURM_NTASKS", "8"), ("SLURM_LOCALID", "0")]), None);
        assert_eq!(read(&[("PMI_SIZE", "1"), ("PMI_RANK", "0")]), None);
    }

    #[test]
    fn the_nearest_launcher_counts() {
        let srun = [("SLURM_STEP_NUM_TASKS", "2"), ("SLURM_LOCALID", "1")];
        assert_eq!(read(&srun), Some((Some(2), 1)));
        assert_eq!(read(&[srun[0], srun[1], ("PMI_SIZE", "8"), ("MPI_LOCALRANKID", "3")]), Some((Some(8), 3)));
        assert_eq!(read(&[("PMIX_RANK", "5")]), Some((None, 0)));
    }
}
