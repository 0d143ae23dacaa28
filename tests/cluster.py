"""A real SLURM of two nodes, on the loopback interface."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from tests.commands import wait_for

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def configuration(folder):
    control, *ports = free_ports(3)
    settings = {
        "ClusterName": "deepperm",
        "SlurmctldHost": f"{socket.gethostname().split('.')[0]}(127.0.0.1)",
        "SlurmctldPort": control,
        "SlurmUser": "root",
        "AuthInfo": f"socket={folder}/munge.sock,cred_expire=10",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "%n",
        "SlurmctldPidFile": folder / "control.pid",
        "SlurmdPidFile": folder / "%n.pid",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "MailProg": "/bin/true",
        "KillWait": 5,
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "sched_interval=1,bf_interval=1,batch_sched_delay=0",
        "ReturnToService": 2,
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
    }
    lines = [f"{key}={value}" for key, value in settings.items()]
    lines += [
        f"NodeName=n{n} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} CPUs=8" for n, port in enumerate(ports, 1)
    ]
    lines += ["PartitionName=work Nodes=n[1-2] Default=YES PriorityTier=1 GraceTime=8"]
    return "\n".join([*lines, "PartitionName=urgent Nodes=n[1-2] PriorityTier=2 PreemptMode=OFF\n"])


@contextmanager
def cluster(folder):
    """Yields the environment in which SLURM's commands reach the cluster."""
    for name in "state", "n1", "n2", "bin":
        (folder / name).mkdir()
    (folder / "slurm.conf").write_text(configuration(folder))
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    # submitit asks sacct, which needs an accounting database.
    (folder / "bin/sacct").write_text('#!/bin/sh\necho "JobID|State|NodeList"\nsqueue -h -r -t all -o "%i|%T|%N"\n')
    (folder / "bin/sacct").chmod(0o755)
    env = {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
        "MASTER_ADDR": "127.0.0.1",
    }
    munge = [
        f"--{option}={folder}/munge.{ending}"
        for option, ending in {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}.items()
    ]

    def ask(*arguments):
        return subprocess.run(arguments, env=os.environ | env, capture_output=True, text=True).stdout

    with ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))
        for daemon in (
            ["munged", "-F", "-f", *munge],
            ["slurmctld", "-D", "-c"],
            *(["slurmd", "-D", "-N", n] for n in ("n1", "n2")),
        ):
            stack.callback(
                stack.enter_context(subprocess.Popen(daemon, env=os.environ | env, stdout=log, stderr=log)).terminate
            )
            wait_for((folder / "munge.sock").exists, 20)
        wait_for(lambda: ask("sinfo", "-h", "-p", "work", "-o", "%D %T").strip() == "2 idle", 60)
        try:
            yield env
        finally:
            ask("scancel", "--user=root")
            wait_for(lambda: not ask("squeue", "-h"), 60)
