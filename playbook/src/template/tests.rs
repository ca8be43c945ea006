//! What the playbooks under `tests/playbooks` cannot show: errors, and the limits on a template.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::{Origin, Scope, check, finals};
use crate::load::variables;
use crate::node::Node;
use crate::place::{Place, Source};
use crate::source::Inputs;
use crate::yaml;

/// A scope with the variables in `vars`, and with `output` as if from a host.
pub(super) fn scope_in(folder: &Path, vars: &str) -> Scope {
    let source = Source::inline("vars.yml", vars);
    let inputs = Inputs::default();
    let vars = variables::from_map(&yaml::parse(&source, &inputs).unwrap(), &inputs).unwrap();
    let output = finals([("output", "{{ 6 * 7 }}".into())]);
    let origin = Origin::new(&Arc::default(), "h", vec![folder.into()]);
    Scope::new(Arc::default(), "h", vec![vars.into(), output.into()], vec![], origin)
}

pub(super) fn node(template: &str) -> Node {
    Node::new_text(template, &Place::line_of(&Source::inline("play.yml", template), 1))
}

pub(super) fn render_in(scope: &Scope, template: &str) -> Result<String, String> {
    check::templates(&node(template), &Inputs::default()).map_err(|mistake| mistake.brief())?;
    scope
        .render(&node(template))
        .map(|value| value.to_string())
        .map_err(|error| error.mistake.brief())
}

/// Renders as on a machine with no Ansible.
fn render(vars: &str, template: &str) -> Result<String, String> {
    let scope = scope_in(Path::new("."), vars);
    scope.origin.replay.inputs.ansible.hide();
    render_in(&scope, template)
}

#[test]
fn using_an_undefined_value_is_an_error_that_names_it() {
    for template in [
        "{{ nope }}",
        "{{ nope == 1 }}",
        "{{ 'a' ~ nope }}",
        "{% if nope %}{% endif %}",
        "{{ [nope] }}",
        "{{ nope | quote }}",
        "{{ nope | length }}",
        "{{ map.nope }}",
        "{{ other | default(nope) }}",
        "{{ true | ternary(map.nope, 1) }}",
        "{{ broken }}",
        "{{ {'a': broken} | to_json }}",
        "{{ holder | to_json }}",
    ] {
        let vars = "{map: {a: 1}, broken: '{{ nope }}', holder: ['{{ nope }}']}";
        let error = render(vars, template).unwrap_err();
        assert!(error.contains("nope") && error.contains("undefined"), "{template}: {error}");
    }
}

#[test]
fn default_hides_only_undefined_values() {
    assert_eq!(
        render("{a: '{{ b.c | upper }}'}", "{{ a.d[0] | lower | default('x') }}"),
        Ok("x".into())
    );
    assert!(render("{}", "{{ 'x' | from_json | default('y') }}").unwrap_err().contains("not JSON"));
}

#[test]
fn a_backslash_that_minijinja_refuses_stands_for_itself() {
    let template = r"{{ 'C:\users' }}";
    let refusal = minijinja::Environment::new().template_from_str(template).map(drop).unwrap_err();
    assert_eq!(refusal.kind(), minijinja::ErrorKind::BadEscape);
    assert_eq!(render("{}", template), Ok(r"C:\users".into()));
}

#[test]
fn a_hosts_output_is_never_a_template() {
    for template in [
        "{{ output }}",
        "{{ alias }}",
        "{{ lookup('vars', 'output') }}",
        "{{ lookup('list', output) }}",
    ] {
        assert_eq!(render("{alias: '{{ output }}'}", template), Ok("{{ 6 * 7 }}".into()));
    }
}

#[test]
fn no_template_can_hang_or_exhaust_the_play() {
    let mut doubling = format!("v0: {}\n", "x".repeat(50_000));
    (1..=35).for_each(|n| doubling += &format!("v{n}: '{{{{ v{0} }}}}{{{{ v{0} }}}}'\n", n - 1));
    for (vars, template, cause) in [
        ("{a: '{{ b }}', b: '{{ a }}'}", "{{ a }}", "in a loop"),
        ("{a: ['{{ a }}', '{{ a }}']}", "{{ a }}", "in a loop"),
        (doubling.as_str(), "{{ v35 }}", "MiB"),
        ("{}", "{{ 'x' * 10000000000 }}", "too large"),
        ("{}", "{{ range(10000000000) | list }}", "too large"),
        ("{}", "{{ 9 ** 999999999 }}", "too large"),
        ("{}", "{% macro m() %}{{ m() }}{{ m() }}{% endmacro %}{{ m() }}", "in a loop"),
        ("{}", "{% set l = [] %}{{ l.append([l]) }}", "contain itself"),
        (
            "{}",
            "{% set n = namespace(l=[]) %}{% for _ in range(99999) %}{% set n.l = [n.l] %}{% endfor %}",
            "too deeply",
        ),
        (
            "{}",
            "{% for _ in range(999) %}{{ ('x' * 16000000) is none }}{% endfor %}",
            "too much work",
        ),
        ("{}", &format!("{{{{ 1{} }}}}", " + 1".repeat(50_000)), "parts"),
        ("{}", &format!("{{{{ {}1 }}}}", "-".repeat(9_000)), "too deeply"),
        ("{}", &format!("{{{{ {}1{} }}}}", "(".repeat(500), ")".repeat(500)), "not valid Jinja"),
    ] {
        let error = render(vars, template).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_template_file_takes_the_actions_options_and_an_error_names_its_line() {
    let folder = tempfile::tempdir().unwrap();
    let (scope, path) = (scope_in(folder.path(), "{n: 1}"), folder.path().join("t.j2"));
    let options = [
        ("dest", "/etc/t"),
        ("block_start_string", "<%"),
        ("block_end_string", "%>"),
        ("lstrip_blocks", "yes"),
        ("newline_sequence", r"\r\n"),
    ];
    let options = BTreeMap::from(options.map(|(name, value)| (name.into(), value.into())));
    std::fs::write(&path, "  <% if n %>\n{{ template_destpath }} {% n %}\n  <% endif %>\nend\n")
        .unwrap();
    assert_eq!(scope.render_file(&path, &options), Ok("/etc/t {% n %}\r\nend\r\n".into()));

    std::fs::write(&path, "a\n\n{{ n.nope }}\n").unwrap();
    let error = scope.render_file(&path, &options).unwrap_err().brief();
    assert!(error.starts_with("`n.nope` is undefined") && error.ends_with("t.j2:3"), "{error}");
}

#[test]
fn with_first_found_looks_where_the_action_does_and_passes_over_undefined_names() {
    let folder = tempfile::tempdir().unwrap();
    for subfolder in ["files", "templates", "vars"] {
        std::fs::create_dir(folder.path().join(subfolder)).unwrap();
        std::fs::write(folder.path().join(subfolder).join("x"), "").unwrap();
    }
    let terms =
        yaml::parse(&Source::inline("t.yml", "['{{ nope }}', x]"), &Inputs::default()).unwrap();
    for (action, found) in
        [("copy", "files/x"), ("template", "templates/x"), ("include_vars", "vars/x")]
    {
        let items = scope_in(folder.path(), "{}")
            .for_action(action)
            .look_up("first_found", &terms)
            .unwrap();
        assert_eq!(items, [folder.path().join(found).display().to_string().into()]);
    }
}
