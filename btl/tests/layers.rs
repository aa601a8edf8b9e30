//! A file of the library may name only its own layer and lower ones.
//!
//! The check reads tokens, and so sees into macros. It follows the `mod` items from `lib.rs`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The folders of `src`, lowest first. `lib.rs` lies above them all.
const LAYERS: [&str; 10] = [
    "base",
    "sys",
    "memory",
    "transport",
    "messaging",
    "matching",
    "collective",
    "raw",
    "conformance",
    "api",
];

/// An absolute path, without the leading `crate`.
type Name = Vec<String>;

/// A module, and where it and its children are written.
#[derive(Clone)]
struct Module {
    name: Name,
    file: PathBuf,
    children: PathBuf,
}

#[derive(Default)]
struct Library {
    files: BTreeMap<Name, PathBuf>,
    /// What `lib.rs` imports, by the name that it gives.
    exports: BTreeMap<String, Name>,
    /// Each path, and the file in which it is written.
    mentions: Vec<(PathBuf, Name)>,
}

fn text(tokens: &[TokenTree], at: usize) -> String {
    tokens.get(at).map(ToString::to_string).unwrap_or_default()
}

fn is_separator(tokens: &[TokenTree], at: usize) -> bool {
    let is_colon = |at| matches!(tokens.get(at), Some(TokenTree::Punct(it)) if it.as_char() == ':');
    is_colon(at) && is_colon(at + 1)
}

fn inside(token: Option<&TokenTree>, delimiter: Delimiter) -> Option<Vec<TokenTree>> {
    let TokenTree::Group(group) = token? else { return None };
    (group.delimiter() == delimiter).then(|| group.stream().into_iter().collect())
}

/// How many tokens the item, statement or field at the start has.
fn item_length(tokens: &[TokenTree]) -> usize {
    let mut may_have_commas = false;
    let last = tokens.iter().position(|token| {
        let word = token.to_string();
        may_have_commas |= ["fn", "impl", "struct", "enum", "type", "let"].contains(&&*word);
        word == ";" || word.starts_with('{') || (word == "," && !may_have_commas)
    });
    last.map_or(tokens.len(), |last| last + 1)
}

impl Library {
    fn read(&mut self, module: &Module) {
        let source: TokenStream = fs::read_to_string(&module.file).unwrap().parse().unwrap();
        self.files.insert(module.name.clone(), module.file.clone());
        self.scan(module, &Vec::from_iter(source));
    }

    fn scan(&mut self, module: &Module, mut tokens: &[TokenTree]) {
        let mut mount = None;
        while let [first, rest @ ..] = tokens {
            let word =
                if let TokenTree::Group(_) = first { String::new() } else { text(tokens, 0) };
            let length = match (&*word, first) {
                ("#", _) if inside(rest.first(), Delimiter::Bracket).is_some() => {
                    let attribute = text(rest, 0).replace(' ', "");
                    let path = attribute.strip_prefix("[path=\"");
                    mount = path.map(|path| path.trim_end_matches("\"]").to_owned()).or(mount);
                    let for_tests = ["[cfg(test)", "[cfg(doctest)", "[cfg(all(test,"];
                    if for_tests.iter().any(|start| attribute.starts_with(start)) {
                        mount = None;
                        2 + item_length(&rest[1..])
                    } else {
                        2
                    }
                }
                ("pub", _) if inside(rest.first(), Delimiter::Parenthesis).is_some() => {
                    let is_scope = ["(crate)", "(super)"].contains(&&*text(rest, 0));
                    1 + usize::from(is_scope || text(rest, 0).starts_with("(in "))
                }
                ("mod", _) if matches!(rest.first(), Some(TokenTree::Ident(_))) => {
                    self.enter(module, &text(rest, 0), rest.get(1), mount.take());
                    3
                }
                (_, TokenTree::Ident(_))
                    if is_separator(rest, 0) || word == "crate" || word == "super" =>
                {
                    self.note_path(module, module.name.clone(), tokens)
                }
                (_, TokenTree::Group(group)) => {
                    self.scan(module, &Vec::from_iter(group.stream()));
                    1
                }
                _ => 1,
            };
            tokens = &tokens[length..];
        }
    }

    fn enter(&mut self, parent: &Module, name: &str, body: Option<&TokenTree>, at: Option<String>) {
        let mut module = Module { children: parent.children.join(name), ..parent.clone() };
        module.name.push(name.into());
        if let Some(body) = inside(body, Delimiter::Brace) {
            return self.scan(&module, &body);
        }
        if let Some(at) = at {
            module.file = parent.file.with_file_name(at).canonicalize().unwrap();
            module.children = module.file.with_file_name("");
        } else {
            let files = [module.children.with_extension("rs"), module.children.join("mod.rs")];
            module.file = files.into_iter().find(|file| file.exists()).expect(name);
        }
        self.read(&module);
    }

    /// Notes the path or the tree of imports that continues `name`, and returns its length.
    fn note_path(&mut self, module: &Module, mut name: Name, tokens: &[TokenTree]) -> usize {
        if let Some(branches) = inside(tokens.first(), Delimiter::Brace) {
            for branch in branches.split(|it| it.to_string() == ",").filter(|it| !it.is_empty()) {
                self.note_path(module, name.clone(), branch);
            }
            return 1;
        }
        match &*text(tokens, 0) {
            "crate" => name.clear(),
            "super" => _ = name.pop(),
            "self" | "*" => {}
            segment => name.push(segment.into()),
        }
        if is_separator(tokens, 1) {
            return 3 + self.note_path(module, name, &tokens[3..]);
        }
        if module.name.is_empty() {
            let given = text(tokens, if text(tokens, 1) == "as" { 2 } else { 0 });
            let given = name.last().filter(|_| given == "self").unwrap_or(&given);
            self.exports.insert(given.clone(), name.clone());
        }
        self.mentions.push((module.file.clone(), name));
        1
    }

    /// The file that a name leads into. What cannot be followed counts as `lib.rs`'s own.
    fn file_of(&self, name: &[String]) -> Option<&PathBuf> {
        let in_module = |name: &[String]| {
            (1..=name.len()).rev().find_map(|length| self.files.get(&name[..length]))
        };
        match name.first().and_then(|first| self.exports.get(first)) {
            _ if in_module(name).is_some() => in_module(name),
            // It is another crate's if this finds nothing.
            Some(export) => in_module(&[export, &name[1..]].concat()),
            None => self.files.get(&Name::new()),
        }
    }
}

/// What breaks the rule in the library whose `lib.rs` is in `src`.
fn faults(src: &Path) -> BTreeSet<String> {
    let src = &src.canonicalize().unwrap();
    let shown = |path: &Path| path.strip_prefix(src).unwrap().display().to_string();
    let layer = |path: &Path| {
        LAYERS.iter().position(|it| path.starts_with(src.join(it))).unwrap_or(LAYERS.len())
    };
    let mut library = Library::default();
    library.read(&Module { name: Name::new(), file: src.join("lib.rs"), children: src.clone() });

    let folders = src.read_dir().unwrap().map(|it| it.unwrap().path()).filter(|it| it.is_dir());
    let strays = folders.chain(library.files.values().skip(1).cloned());
    let strays = strays.filter(|path| layer(path) == LAYERS.len());
    let upward = library.mentions.iter().filter(|(file, name)| {
        library.file_of(name).is_some_and(|target| layer(target) > layer(file))
    });
    (upward.map(|(file, name)| format!("{} names crate::{}", shown(file), name.join("::"))))
        .chain(strays.map(|path| format!("{} is in no layer", shown(&path))))
        .collect()
}

#[test]
fn imports_run_downwards() {
    let faults = faults(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    assert!(faults.is_empty(), "{faults:#?}");
}

/// The faults of a small library, in which `file` has `code`.
fn faults_with(file: &str, code: &str) -> BTreeSet<String> {
    let src = tempfile::tempdir().unwrap();
    let exports = "pub use api::{Job, Job as Team, gpu::{self}}; pub use base::{Error, Peer};";
    let root = format!("mod base; mod transport; mod api; {exports} pub use other_crate::modex;");
    for (file, code) in [
        ("lib.rs", &*root),
        ("base/mod.rs", ""),
        ("transport/mod.rs", r#"#[path = "../conformance/mod.rs"] pub mod conformance; mod shm;"#),
        ("transport/shm.rs", ""),
        ("conformance/mod.rs", "mod pair;"),
        ("conformance/pair.rs", "use super::super::shm; use crate::transport::conformance::X;"),
        ("api/mod.rs", ""),
        (file, code),
    ] {
        let path = src.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, code).unwrap();
    }
    faults(src.path())
}

#[test]
fn each_way_upwards_is_caught() {
    for code in [
        "use crate::api::Job;",
        "use crate::{base::Error, api::{self}};",
        "use super::super::api;",
        "use self::super::{super::Job};",
        "mod inner { use super::super::super::api::Job; }",
        "use crate::Job;",
        "use crate::{Error, Team};",
        "use crate::gpu::Buffer;",
        "use crate::*;",
        "use crate as root;",
        "use super::conformance::check;",
        "fn f(job: Vec<crate::Job>) {}",
        "fn f() { Vec::<crate::Job>::new(); }",
        "struct S(pub (crate::Job, u8));",
        "fn f() { assert!(crate::api::is_ready()); }",
        "macro_rules! m { () => { $crate::Job }; }",
        "#[cfg(not(test))] use crate::Job;",
        "#[cfg(test)] use std::fs; use crate::Job;",
        "struct S { #[cfg(test)] a: u8, b: crate::Job }",
    ] {
        assert_eq!(faults_with("transport/shm.rs", code).len(), 1, "{code}");
    }
    assert_eq!(faults_with("conformance/pair.rs", "use crate::Job;").len(), 1);
    assert_eq!(faults_with("misc/mod.rs", ""), ["misc is in no layer".into()].into());
}

#[test]
fn comments_tests_and_lower_layers_are_allowed() {
    let code = r#"
        //! [`crate::Job`]
        use crate::{Error, Peer, base, modex::Record, transport::*};
        use super::super::base::Error;
        /// [`crate::api`]
        pub(crate) fn f() -> &'static str { "crate::Job" } // crate::Job
        #[cfg(test)] mod absent;
        #[cfg(test)] mod tests { use crate::Job; }
        #[cfg(test)] fn g<A, B>() -> crate::Job {}
    "#;
    assert_eq!(faults_with("transport/shm.rs", code), BTreeSet::new());
}
