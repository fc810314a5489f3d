"""Finds the programs that the test bed needs, and installs those that are missing.

Invariant: a folder of the cache is either marked complete or about to be made again, under a lock, so any number of
checkouts can share the cache. This file needs only the standard library: run by itself, it prints the path of a Python
that has the test bed's packages.
"""

import fcntl
import functools
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
OLDEST_POSTGRES = 14
KAFKA_VERSION = "4.4.0"


class BedError(Exception):
    """The test bed cannot go on. The text says why and, where it can, what to do."""


def cache() -> Path:
    # Root's home is closed to the unprivileged account that has to run PostgreSQL.
    base = "/var/cache" if os.geteuid() == 0 else os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("TESTBED_CACHE") or Path(base) / "cdcPublisher-testbed").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def locked(name: str) -> Iterator[None]:
    with open(cache() / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def run(*command: str | Path) -> str:
    """Runs a tool, and shows its output only if it fails."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, umask=0o022)
    if done.returncode != 0:
        raise BedError(f"{' '.join(map(str, command))} failed:\n{done.stdout[-4000:]}")
    return done.stdout


def cached(name: str, install: Callable[[Path], None]) -> Path:
    """The cache's folder of this name, which `install` makes the first time."""
    folder = cache() / name
    complete = folder / ".complete"
    if not complete.exists():
        with locked(name):
            if not complete.exists():
                print(f"Installing {name} in {cache()}", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                install(folder)
                complete.touch()
    return folder


def require(present: Callable[[], object], debian: str, fedora: str, brew: str) -> None:
    """Installs Debian's packages unless `present` holds. On another system, names the command."""
    if present():
        return
    if not shutil.which("apt-get"):
        raise BedError(f"{debian} is needed\n  fix: sudo dnf install {fedora}   or   brew install {brew}")
    as_root = [] if os.geteuid() == 0 else ["sudo"] if sys.stdin.isatty() else ["sudo", "-n"]
    apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300", "-qq"]
    with locked("apt"):
        if present():
            return
        print(f"Installing {debian} with apt-get", file=sys.stderr)
        try:
            run(*apt, "update")
            run(*apt, "install", "-y", "--no-install-recommends", *debian.split())
        except (BedError, FileNotFoundError) as error:
            raise BedError(f"{str(error).strip()}\n  fix: as root, run: apt-get install {debian}") from None
    if not present():
        raise BedError(f"this system's {debian} is too old\n  fix: install a newer one, and put it first on PATH")


def program(name: str, debian: str = "", fedora: str = "", brew: str = "") -> str:
    """The path of a program. Its packages have its name unless given."""
    require(lambda: shutil.which(name), debian or name, fedora or debian or name, brew or debian or name)
    return shutil.which(name) or name


def from_conda(package: str) -> Path:
    """The folder of the programs of a package of conda-forge, as `name` or `name=version`."""
    name = package.replace("=", "-")

    def install(folder: Path) -> None:
        conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
        if not conda:
            fix = "install it, or put micromamba on PATH to have it taken from conda-forge"
            raise BedError(f"{name} is not installed\n  fix: {fix}")
        run(conda, "create", "-qy", "-p", folder, "--override-channels", "-c", "conda-forge", package)

    return cached(name, install) / "bin"


def python() -> Path:
    requirements = CHECKOUT / "scripts/requirements.txt"
    digest = hashlib.sha256(requirements.read_bytes() + (sys.base_prefix + sys.version).encode()).hexdigest()

    def has_venv() -> bool:
        importlib.invalidate_caches()
        return importlib.util.find_spec("ensurepip") is not None

    def install(folder: Path) -> None:
        require(has_venv, "python3-venv", "python3", "python")
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/python", "-m", "pip", "install", "--quiet", "--requirement", requirements)

    return cached(f"python-{digest[:12]}", install) / "bin/python"


def _version(*command: str | Path) -> tuple[int, ...]:
    """The first version number that a command prints, or () if it cannot be run."""
    try:
        found = re.search(r'[ "](\d+(?:\.\d+)*)', re.sub(r"(?m)^.*Picked up.*$", "", run(*command)))
    except (BedError, OSError):
        return ()
    return tuple(map(int, found[1].split("."))) if found else ()


def _installed_postgres() -> dict[int, Path]:
    """The folders that hold a server which is new enough, by major version."""
    servers = [*Path("/usr").glob("lib/postgresql/*/bin/postgres"), *Path("/usr").glob("pgsql-*/bin/postgres")]
    if on_path := shutil.which("postgres"):
        servers.append(Path(on_path).resolve())
    versions = ((_version(server, "--version"), server.parent) for server in servers)
    return {version[0]: folder for version, folder in versions if version >= (OLDEST_POSTGRES,)}


@functools.cache
def postgres(version: int | str | None = None) -> Path:
    """The folder of PostgreSQL's programs: of the given version, else of TESTBED_POSTGRES, else the system's.

    A version is a major one, such as 17, or an exact release, such as "17.4".
    """
    wanted = str(version or os.environ.get("TESTBED_POSTGRES") or "")
    if not wanted:
        require(_installed_postgres, "postgresql", "postgresql-server postgresql-contrib", "postgresql")
        return max(_installed_postgres().items())[1]
    if not re.fullmatch(r"\d+(\.\d+)?", wanted):
        raise BedError(f"{wanted!r} is not a version of PostgreSQL\n  fix: name one as 17, or as 17.4")
    installed = _installed_postgres().get(int(wanted)) if wanted.isdigit() else None
    return installed or from_conda(f"postgresql={wanted}")


def pgbouncer() -> str:
    def found() -> str | None:
        return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

    require(found, "pgbouncer", "pgbouncer", "pgbouncer")
    return found() or "pgbouncer"


def mysql(version: str) -> Path:
    """MySQL's server, which Debian does not have."""
    return from_conda(f"mysql-server={version}") / "mysqld"


def mariadb() -> Path:
    """MariaDB's server. These packages start no service."""

    def found() -> str | None:
        return shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin:/usr/libexec")

    packages = "mariadb-server-core mariadb-client-core"
    require(lambda: found() and shutil.which("my_print_defaults"), packages, "mariadb-server", "mariadb")
    return Path(found() or "mariadbd")


@functools.cache
def java() -> str:
    require(lambda: _version("java", "-version") >= (17,), "default-jre-headless", "java-latest-openjdk", "openjdk")
    return "java"


def jars(name: str, *artifacts: str, without: tuple[str, ...] = ()) -> str:
    """A class path with these Maven artifacts (`group:artifact:version[:classifier]`) and all that they need.

    `without` has `group:artifact` of what they are not to bring along, where each part can be `*`.
    """

    def elements(names: str, coordinates: str) -> str:
        return "".join(
            f"<{tag}>{text}</{tag}>" for tag, text in zip(names.split(), coordinates.split(":"), strict=False)
        )

    def dependency(artifact: str) -> str:
        excluded = "".join(f"<exclusion>{elements('groupId artifactId', other)}</exclusion>" for other in without)
        own = elements("groupId artifactId version classifier", artifact)
        return f"<dependency>{own}<exclusions>{excluded}</exclusions></dependency>"

    def install(folder: Path) -> None:
        java()
        maven = program("mvn", "maven")
        folder.mkdir()
        (folder / "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion>"
            "<groupId>testbed</groupId><artifactId>jars</artifactId><version>1</version><dependencies>"
            + "".join(map(dependency, artifacts))
            + "</dependencies></project>"
        )
        with locked("maven"):
            run(
                maven,
                "-q",
                "-B",
                "-f",
                folder / "pom.xml",
                "dependency:copy-dependencies",
                f"-DoutputDirectory={folder}",
            )

    digest = hashlib.sha256(" ".join(artifacts + without).encode()).hexdigest()
    return f"{cached(f'{name}-{digest[:8]}', install)}/*"


def kafka(version: str = KAFKA_VERSION) -> str:
    """The class path of a broker and its tools. Our logger leads it, since old versions bring one that is silent."""
    everything = jars(
        f"kafka-{version}",
        "org.slf4j:slf4j-simple:1.7.36",
        f"org.apache.kafka:kafka_2.13:{version}",
        f"org.apache.kafka:kafka-tools:{version}",
    )
    return f"{Path(everything).with_name('slf4j-simple-1.7.36.jar')}:{everything}"


def avro() -> str:
    """The class path of Java's Avro library."""
    return jars("avro-1.12.2", "org.apache.avro:avro:1.12.2")


def chromium() -> tuple[str, str]:
    """The paths of the browser and of its driver."""
    driver = program("chromedriver", "chromium-driver", "chromedriver", "chromedriver")
    return shutil.which("chromium-browser") or program("chromium"), driver


def cargo() -> str:
    """Cargo, with the C tools and libraries that the crates build on."""
    needed = tomllib.loads((CHECKOUT / "Cargo.toml").read_text())["package"]["rust-version"]
    found = shutil.which("cargo") or shutil.which("cargo", path=Path.home() / ".cargo/bin")
    if not found or _version(found, "--version") < tuple(map(int, needed.split("."))):
        raise BedError(f"Rust {needed} or later is needed\n  fix: install it from https://rustup.rs, or: rustup update")
    require(lambda: all(map(shutil.which, ["cc", "c++", "make"])), "build-essential", "gcc-c++ make", "gcc make")
    program("pkg-config", fedora="pkgconf")
    require(
        lambda: subprocess.run(["pkg-config", "--exists", "openssl", "zlib"]).returncode == 0,
        "libssl-dev zlib1g-dev",
        "openssl-devel zlib-devel",
        "openssl zlib",
    )
    return found


def rust_host() -> str:
    """This machine's target triple."""
    return run(cargo(), "-vV").split("host: ")[1].split()[0]


def run_cargo(*arguments: str | Path, **variables: str) -> None:
    """Runs cargo in the checkout, and shows its output. CARGO can name another program for it."""
    command = [os.environ.get("CARGO") or cargo(), *arguments]
    if subprocess.run(command, cwd=CHECKOUT, env={**os.environ, **variables}).returncode != 0:
        raise BedError(f"cargo {arguments[0]} failed")


def target() -> Path:
    """The folder that cargo builds this checkout in."""
    return CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target")


def reuse_dependencies(folder: Path, profile: str = "debug") -> Path:
    """Readies a target folder for another copy of the source, with the dependencies that this checkout has compiled.

    The checkout's own folder cannot be shared: cargo would take one copy's program for the other's.
    """
    ours = shutil.ignore_patterns("*cdc?publisher*", "cdcPublisher*", "cdc?fuzz*")
    for part in ("build", "deps", ".fingerprint"):
        if (target() / profile / part).exists() and not (folder / profile / part).exists():
            shutil.copytree(target() / profile / part, folder / profile / part, symlinks=True, ignore=ours)
    for fingerprint in folder.glob(f"{profile}/.fingerprint/cdc-publisher-*"):
        shutil.rmtree(fingerprint)
    return folder


def binary(profile: str = "debug") -> Path:
    """Where the publisher is: TESTBED_BINARY, else this checkout's build."""
    return Path(os.environ.get("TESTBED_BINARY") or target() / profile / "cdcPublisher").absolute()


def build(profile: str = "debug", features: str = "") -> Path:
    """Builds the publisher, unless TESTBED_BINARY names one."""
    if not os.environ.get("TESTBED_BINARY"):
        command = [cargo(), "build", "--locked", *(["--release"] if profile == "release" else [])]
        command += ["--features", features] if features else []
        if subprocess.run(command, cwd=CHECKOUT).returncode != 0:
            raise BedError("the build failed")
    return binary(profile)


if __name__ == "__main__":
    try:
        print(python())
    except BedError as failure:
        sys.exit(f"error: {failure}")
