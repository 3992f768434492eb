//! No folder of `src/` has an import cycle between its files and subfolders.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

use crate::support::{checkout, text_of};

/// The segments of a path. A module's own path starts below `crate`.
type Segments = Vec<String>;

/// Which of its siblings each file or subfolder of one folder imports.
type Graph = BTreeMap<String, BTreeSet<String>>;

struct Module {
    /// The paths that its `use` declarations name, by the name that each one binds.
    bindings: BTreeMap<String, Segments>,
    /// Every path in it that starts with `crate` or `super`.
    paths: Vec<Segments>,
}

struct Parser {
    comment: Regex,
    test_module: Regex,
    child: Regex,
    declaration: Regex,
    path: Regex,
    token: Regex,
}

impl Parser {
    fn new() -> Self {
        let regex = |pattern| Regex::new(pattern).unwrap();
        Self {
            comment: regex("//.*"),
            test_module: regex(
                r"(?ms)^#\[cfg\((?:any\(|all\()?test\b[^\n]*\n(?:pub\S* )?mod \w+(?:;| \{.*?^\})",
            ),
            child: regex(r"(?m)^(?:pub\S* )?mod (\w+);"),
            declaration: regex(r"(?m)^ *(?:pub(?:\(.*?\))? )?use ([^;]+);"),
            path: regex(r"(?:pub\(in [^)]*\))|\b((?:crate|super)(?:::\w+)+)"),
            token: regex(r"\w+|[{},*]"),
        }
    }

    /// Reads the module in `file` and all below it, less the test modules.
    fn read(&self, file: &Path, name: Segments, modules: &mut BTreeMap<Segments, Module>) {
        let text = text_of(file);
        let code = self.comment.replace_all(&text, "");
        let code = self.test_module.replace_all(&code, "");
        for child in self.child.captures_iter(&code) {
            let child_name = [name.clone(), vec![child[1].to_owned()]].concat();
            let stem = checkout::path("src").join(child_name.join("/"));
            let child_file =
                if stem.is_dir() { stem.join("mod.rs") } else { stem.with_extension("rs") };
            self.read(&child_file, child_name, modules);
        }
        let declarations = self.declaration.captures_iter(&code);
        let bound: Vec<_> = declarations.flat_map(|found| self.flatten(&found[1])).collect();
        let body = self.declaration.replace_all(&code, "");
        let inline = self.path.captures_iter(&body).filter_map(|found| found.get(1));
        let inline = inline.map(|path| path.as_str().split("::").map(str::to_owned).collect());
        let paths = bound.iter().map(|(_, path)| path.clone()).chain(inline).collect();
        modules.insert(name, Module { bindings: bound.into_iter().collect(), paths });
    }

    /// Each name that a `use` tree binds, with its whole path.
    fn flatten(&self, tree: &str) -> Vec<(String, Segments)> {
        let mut bound = Vec::new();
        let mut path = Segments::new();
        let mut group_starts = vec![0];
        let mut name = None;
        let mut tokens = self.token.find_iter(tree).map(|token| token.as_str()).chain([","]);
        while let Some(token) = tokens.next() {
            match token {
                "{" => {
                    group_starts.push(path.len());
                    name = None;
                }
                "," | "}" => {
                    if let Some(name) = name.take() {
                        bound.push((name, path.clone()));
                    }
                    if token == "}" {
                        group_starts.pop();
                    }
                    path.truncate(*group_starts.last().unwrap());
                }
                "as" => name = tokens.next().map(str::to_owned),
                "self" => name = path.last().cloned(),
                segment => {
                    path.push(segment.to_owned());
                    name = Some(segment.to_owned());
                }
            }
        }
        bound
    }
}

/// The module that `path` leads to, as `importer` uses it. An item that a `mod.rs` above the
/// importer only passes on counts for the module that the item comes from.
fn resolve(
    modules: &BTreeMap<Segments, Module>,
    importer: &Segments,
    mut current: Segments,
    path: &[String],
) -> Segments {
    for (position, segment) in path.iter().enumerate() {
        let child = [current.clone(), vec![segment.clone()]].concat();
        if segment == "crate" {
            current.clear();
        } else if segment == "super" {
            current.pop();
        } else if modules.contains_key(&child) {
            current = child;
        } else if let Some(origin) = modules[&current].bindings.get(segment)
            && importer.starts_with(&current)
            && origin.first() != Some(segment)
        {
            let path = [origin, &path[position + 1..]].concat();
            return resolve(modules, importer, current, &path);
        } else {
            break;
        }
    }
    current
}

fn graphs_by_folder() -> BTreeMap<String, Graph> {
    let mut modules = BTreeMap::new();
    Parser::new().read(&checkout::path("src/main.rs"), Segments::new(), &mut modules);
    let mut graphs = BTreeMap::<String, Graph>::new();
    for (importer, module) in &modules {
        for path in &module.paths {
            let imported = resolve(&modules, importer, importer.clone(), path);
            // The two never part where one is above the other, so a `mod.rs` is in no cycle.
            if let Some(fork) = importer.iter().zip(&imported).position(|(a, b)| a != b) {
                let graph =
                    graphs.entry(format!("src/{}", importer[..fork].join("/"))).or_default();
                graph.entry(importer[fork].clone()).or_default().insert(imported[fork].clone());
            }
        }
    }
    graphs
}

fn reachable<'a>(graph: &'a Graph, start: &'a String) -> BTreeSet<&'a String> {
    let mut found = BTreeSet::new();
    let mut unvisited = vec![start];
    while let Some(node) = unvisited.pop() {
        for next in graph.get(node).into_iter().flatten() {
            if found.insert(next) {
                unvisited.push(next);
            }
        }
    }
    found
}

/// Each group of siblings that all reach one another, as the imports within that group.
fn cycles(graph: &Graph) -> BTreeSet<String> {
    let mut cycles = BTreeSet::new();
    for start in graph.keys() {
        let mut group = reachable(graph, start);
        group.retain(|node| reachable(graph, node).contains(start));
        let describe = |node: &&String| {
            let within = graph[*node].iter().filter(|next| group.contains(next));
            format!("{node} -> {}", within.cloned().collect::<Vec<_>>().join(", "))
        };
        if !group.is_empty() {
            cycles.insert(group.iter().map(describe).collect::<Vec<_>>().join("; "));
        }
    }
    cycles
}

#[test]
fn no_folder_has_an_import_cycle() {
    let graphs = graphs_by_folder();
    assert!(graphs["src/"]["cli"].contains("run") && graphs.contains_key("src/run"));

    let mut found = Vec::new();
    for (folder, graph) in &graphs {
        found.extend(cycles(graph).iter().map(|cycle| format!("{folder}: {cycle}")));
    }

    assert!(found.is_empty(), "{} import cycles:\n{}", found.len(), found.join("\n"));
}
