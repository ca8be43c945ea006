//! These need Ansible on PATH, as under `scripts/test`.

use std::fs;

use tempfile::TempDir;

use crate::replay::Notes;
use crate::template::tests::{node, render_in, scope_in};
use crate::template::{Scope, check};

const FILTERS: &str = "
import os
class FilterModule:
    def filters(self):
        return {
            'twice': lambda x: [x, x],
            'good_of': lambda x: x['good'],
            'die': os._exit,
            # The real one needs passlib.
            'password_hash': lambda password, scheme, salt=None: salt or os.urandom(8).hex(),
        }
";
const LOOKUP: &str = "
from ansible.plugins.lookup import LookupBase
class LookupModule(LookupBase):
    def run(self, terms, variables, **options):
        print('noise')
        return [self._templar.template(variables[term]) for term in terms]
";
const VARIABLES: &str = "{app_a: '{{ 1 | twice }}', partly: {good: 1, bad: '{{ nope }}'}}";

/// A playbook's folder with a filter, a collection, and a role with a lookup.
fn repository() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("filter_plugins/own.py", FILTERS),
        ("collections/ansible_collections/acme/tools/plugins/filter/own.py", FILTERS),
        ("role/lookup_plugins/read.py", LOOKUP),
        ("files/t.ini", "[s]\nk=v\n"),
    ] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn scope_of(repository: &TempDir) -> Scope {
    let scope = scope_in(repository.path(), VARIABLES);
    scope.origin.replay.inputs.ansible.add_playbook_folder(repository.path());
    scope.origin.replay.inputs.ansible.add_role_folder(&repository.path().join("role"));
    scope
}

#[test]
fn what_is_not_built_in_is_asked_of_ansible_and_data_stays_data() {
    let repository = repository();
    let scope = scope_of(&repository);
    for (code, expected) in [
        ("'http://h:81/p' | urlsplit('port')", "81"),
        ("['http://h', 'x'] | select('ansible.builtin.url')", "['http://h']"),
        ("1 | acme.tools.twice", "[1, 1]"),
        ("partly | good_of", "1"),
        ("(partly | twice)[0].bad | default('undefined')", "undefined"),
        ("{'good': nope} | good_of | default('undefined')", "undefined"),
        ("query('varnames', '^app_')", "['app_a']"),
        ("lookup('ini', 'k', section='s', file='t.ini')", "v"),
        ("lookup('read', 'app_a')", "[1, 1]"),
        ("lookup('read', 'output')", "{{ 6 * 7 }}"),
        ("(output | twice)[0]", "{{ 6 * 7 }}"),
        ("{'pickle': 'x'} | twice | first", "{'pickle': 'x'}"),
        (
            "(('2020-03-01 00:00:00' | to_datetime) - ('2020-02-01 00:00:00' | to_datetime)).days",
            "29",
        ),
        ("('2020-03-01 00:00:00' | to_datetime).date().isoformat()", "2020-03-01"),
        ("'aB'.swapcase() ~ 'é'.encode().hex()", "Abc3a9"),
        ("(2 ** 200 + 1) % 7", "5"),
        ("'a' | hash('sha3_224') | length", "56"),
        ("'a' | comment(decoration='; ')", ";\n; a\n;"),
    ] {
        assert_eq!(render_in(&scope, &format!("{{{{ {code} }}}}")), Ok(expected.into()), "{code}");
    }
    let error = render_in(&scope, "{{ 3 | die }}").unwrap_err();
    assert!(error.contains("`die`") && error.contains("ended without an answer"), "{error}");
    assert_eq!(render_in(&scope, "{{ 1 | twice }}"), Ok("[1, 1]".into()));
}

#[test]
fn a_slip_in_a_name_is_a_mistake_and_a_missing_collection_only_a_warning() {
    let repository = repository();
    let scope = scope_of(&repository);
    let inputs = &scope.origin.replay.inputs;
    let verify = |template| {
        check::templates(&node(template), inputs).unwrap();
        let briefs =
            |all: Vec<crate::Mistake>| all.iter().map(|one| one.brief()).collect::<String>();
        (briefs(inputs.ansible.verify(inputs)), briefs(inputs.take_warnings()))
    };
    assert_eq!(verify("{{ 1 | twice | wordwrap }}{{ q('read') is url }}"), Default::default());
    assert!(verify("{{ 1 | to_datetme }}").0.contains("did you mean `to_datetime`?"));
    assert!(verify("{{ q('varname') }}").0.contains("did you mean `varnames`?"));
    for template in [
        "{{ 1 | no.such.filter }}",
        "{{ 1 | ipv4 }}",
        "{{ q('no.such.lookup') }}",
        "{{ 1 is wholly_unknown }}",
    ] {
        let (mistakes, warnings) = verify(template);
        assert!(
            mistakes.is_empty() && warnings.contains("will fail"),
            "{template}: {mistakes}{warnings}"
        );
        let dropped = template.replace("{{", "{% set _ =").replace("}}", "%}");
        assert!(render_in(&scope, &dropped).is_err(), "{dropped}");
    }
    inputs.ansible.hide();
    assert!(verify("{{ 1 | to_datetime }}").0.contains("install ansible-core"));
    let error = render_in(&scope, "{% set l = [] %}{% set _ = l.append('a'.swapcase()) %}{{ l }}")
        .unwrap_err();
    assert!(error.contains("`str.swapcase` is not built in; install ansible-core"), "{error}");
    assert_eq!(verify("{{ 1 | ansible.builtin.to_json }}"), Default::default());
}

#[test]
fn a_resumed_play_gets_the_same_answers_or_stops_and_the_history_has_none_of_them() {
    let repository = repository();
    let run = |recorded: Notes| {
        let scope = scope_of(&repository);
        let replay = &scope.origin.replay;
        replay.begin("the ID of a play".into(), "key".into(), recorded);
        let salted = render_in(&scope, "{{ 'pw' | password_hash('sha512') }}").unwrap();
        let secret =
            render_in(&scope, "{{ lookup('ini', 'k', section='s', file='t.ini') }}").unwrap();
        (salted, secret, replay.take_unsaved(), replay.changed())
    };
    fs::write(repository.path().join("files/t.ini"), "[s]\nk=hunter2\n").unwrap();
    let (salted, secret, notes, _) = run(Notes::new());
    assert!(secret == "hunter2" && !format!("{notes:?}").contains("hunter2"));
    let (again, _, _, changed) = run(notes.clone());
    assert_eq!((again, changed), (salted, None));
    fs::write(repository.path().join("files/t.ini"), "[s]\nk=other\n").unwrap();
    assert_eq!(run(notes).3.as_deref(), Some("the answer of the lookup `ini`"));
}
