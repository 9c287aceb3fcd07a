"""A real Slurm cluster on simulated hosts, from the packages that `./dev test` unpacks."""

from harness.process import wait_until

CONFIG = """
ClusterName=test
SlurmctldHost=n1
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,bf_interval=1
NodeName=n[1-{nodes}] NodeAddr=10.77.0.[1-{nodes}] CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
"""

# Slurm's daemons leave their sessions. In a PID namespace of their own, they still all end.
CONTAINED = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


class Slurm:
    def __init__(self, spawn, hosts, unpacked, folder, settings=""):
        self._spawn = spawn
        self._head = hosts[0]
        self._folder = folder
        self._env = {"MUSTER_DAEMON": None, "SLURM_CONF": folder / "slurm.conf"}
        config = CONFIG.format(folder=folder, nodes=len(hosts)) + settings
        (folder / "slurm.conf").write_text(config)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "links").mkdir()
        for name in "slurmctld", "slurmd", "slurmstepd":
            (folder / "links" / name).symlink_to(f"{name}-wlm")
        for host in hosts:
            host.sh(f"""
                mount -t overlay none -o lowerdir={unpacked}/usr:/usr /usr
                mount -t overlay none -o lowerdir={folder}/links:/usr/sbin /usr/sbin
                mount -t tmpfs none /sys/fs/cgroup
                mount -t tmpfs none /run
            """)
        spawn([*CONTAINED, "slurmctld", "-D"], env=self._env, host=self._head)
        for host in hosts:
            spawn([*CONTAINED, "slurmd", "-D"], env=self._env, host=host)
        wait_until(lambda: self.run("sleep 0.2; sinfo -ho %t").stdout == "idle\n", "Slurm's nodes")

    def run(self, script):
        """Runs a shell script on the first host, and returns its Process once that has ended."""
        command = [*CONTAINED, "sh", "-c", script]
        process = self._spawn(command, env=self._env, host=self._head, cwd=self._folder)
        process.stdin.close()
        process.wait(timeout=100)
        return process

    def run_with_long_lines(self, script):
        """As `run`, for tasks that append their output to the file `lines`.

        srun passes on a line of over 1,024 bytes in pieces, between which other tasks' may come.
        """
        return self.run(f": >lines; {script}; status=$?; cat lines; exit $status")

    def batch(self, arguments):
        """Submits a batch job, and returns a Process with the job's output once that has ended."""
        return self.run(f"""
            sbatch -Q --output=out --error=err {arguments} || exit
            for try in $(seq 600); do [ -z "$(squeue -h)" ] && break; sleep 0.1; done
            cat out; cat err >&2
        """)
