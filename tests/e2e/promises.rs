//! The manual's list of promises names real tests.

use std::{fs, path::Path};

fn sources_in(folder: &Path) -> String {
    let read = |entry: fs::DirEntry| {
        fs::read_to_string(entry.path()).unwrap_or_else(|_| sources_in(&entry.path()))
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(read).collect()
}

#[test]
fn every_promise_names_tests_that_exist_and_says_where_it_ends() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let sources =
        ["tests/e2e", "shared/tests"].map(|folder| sources_in(&root.join(folder))).concat();
    let page = fs::read_to_string(root.join("docs/promises.md")).unwrap();
    let promises: Vec<_> =
        page.split("\n## ").filter(|section| section.starts_with(char::is_numeric)).collect();
    assert_eq!(promises.len(), 9);
    for promise in promises {
        let (checks, _) = promise.split_once("Where it ends:").expect(promise);
        let tests: Vec<_> = checks.lines().filter_map(|line| line.strip_prefix("- ")).collect();
        assert!(!tests.is_empty(), "{promise}");
        for test in tests.iter().map(|test| test.trim_matches('`')) {
            assert!(sources.contains(&format!("fn {test}()")), "there is no test {test}");
        }
    }
}
