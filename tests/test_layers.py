"""Which folder of src/ may import which, and that no files import each other in a circle. Unit tests are exempt."""

import graphlib
from itertools import pairwise

from testbed.rust_source import Crate

# A module imports only from the rows below its own, so those in one row do not import each other.
LAYERS = [
    "cli bench",
    "control web",
    "inspect",
    "check verify",
    "publish apply",
    "service",
    "reader transform formatter connector consumer target",
    "checkpoint registry",
    "kafka database",
    "stats",
    "config",
    "budget crash rate tls_failure",
    "cancel model",
    "error shell",
]
EXCEPTIONS = {("consumer", "formatter")}
# In each of these, the folder of one kind of server does not import another's.
BY_SERVER, SERVERS = {"reader", "target", "database"}, {"postgres", "mysql"}

ROW = {name: row for row, names in enumerate(LAYERS) for name in names.split()}


def imports(crate):
    """Importing from the `mod.rs` of a folder that one is in does not count, nor does what `lib.rs` imports."""
    for module in crate.modules.values():
        for other, name in crate.imports(module):
            if module.name and module.name[: len(other.name)] != other.name:
                yield module, other, name


def is_allowed(importer, imported):
    if importer[0] in BY_SERVER and imported[0] in BY_SERVER and {*importer[1:2], *imported[1:2]} == SERVERS:
        return False
    return importer[0] == imported[0] or ROW[importer[0]] < ROW[imported[0]] or (importer[0], imported[0]) in EXCEPTIONS


def forbidden(crate):
    found = [(one, other, name) for one, other, name in imports(crate) if not is_allowed(one.name, other.name)]
    return sorted({f"{one.file} imports {name} from {other.file}" for one, other, name in found})


def circles(crate):
    graph, found = {}, []
    for one, other, name in imports(crate):
        graph.setdefault(one.file, {}).setdefault(other.file, set()).add(name)
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return found
        except graphlib.CycleError as error:
            steps = list(pairwise(reversed(error.args[1])))
            found.append("; ".join(f"{a} imports {', '.join(sorted(graph[a][b]))} from {b}" for a, b in steps))
            one, other = min(steps, key=lambda step: len(graph[step[0]][step[1]]))
            del graph[one][other]


def test_imports_point_down_the_layers():
    crate = Crate()
    assert {name[0] for name in crate.modules if name} == set(ROW)
    assert forbidden(crate) == []


def test_no_files_import_each_other_in_a_circle():
    assert circles(Crate()) == []


def test_an_import_is_found_however_it_is_written(tmp_path):
    files = {
        "lib.rs": "mod cli; mod model; mod reader;",
        "cli.rs": "use crate::model::Table;",
        "model/mod.rs": "mod table; pub use table::*;",
        "model/table.rs": 'pub struct Table; fn f() { "crate::reader::x"; crate::cli::main() } // crate::reader::x',
        "reader/mod.rs": "mod mysql; mod postgres; pub use postgres::Slot as Shared;",
        "reader/mysql.rs": "use super::{Shared, Sink};",
        "reader/postgres.rs": "#[cfg(test)]\nmod tests {\n    use crate::cli::main;\n}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    crate = Crate(tmp_path)
    assert forbidden(crate) == [
        "model/table.rs imports main from cli.rs",
        "reader/mysql.rs imports Slot from reader/postgres.rs",
    ]
    assert [set(circle.split("; ")) for circle in circles(crate)] == [
        {"cli.rs imports Table from model/table.rs", "model/table.rs imports main from cli.rs"}
    ]
