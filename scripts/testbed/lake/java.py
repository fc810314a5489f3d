"""What the lake's Java servers share."""

import hashlib
from pathlib import Path

from testbed import tools

OPTIONS = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true"]


def hadoop() -> str:
    """The class path of Hadoop's client."""
    parts = [f"org.apache.hadoop:hadoop-client-{part}:3.5.0" for part in ("api", "runtime")]
    return tools.jars("hadoop", *parts, "org.slf4j:slf4j-simple:1.7.36")


def command(name: str, class_path: str, *options: str) -> list[str]:
    """Runs the class of this folder's `{name}.java`, which is compiled once."""
    source = Path(__file__).with_name(f"{name}.java")

    def compile_into(folder: Path) -> None:
        javac = ["-m", "jdk.compiler/com.sun.tools.javac.Main", "-proc:none"]
        jars = [str(jar) for part in class_path.split(":") for jar in Path(part).parent.glob("*.jar")]
        tools.run(tools.java(), *javac, "-cp", ":".join(jars), "-d", folder, source)

    classes = tools.cached(f"{name}-{hashlib.sha256(source.read_bytes()).hexdigest()[:8]}", compile_into)
    return [tools.java(), *OPTIONS, *options, "-cp", f"{classes}:{class_path}", name]
