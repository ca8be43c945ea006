//! What the playbooks under `tests/playbooks` cannot show: errors, and the limits on a template.

use std::path::Path;
use std::sync::Arc;

use super::{Origin, Scope, check, finals};
use crate::load::variables;
use crate::node::Node;
use crate::place::{Place, Source};
use crate::source::Inputs;
use crate::yaml;

fn render(vars: &str, template: &str) -> Result<String, String> {
    let source = Source::inline("vars.yml", vars);
    let vars = variables::from_map(&yaml::parse(&source, &Inputs::default()).unwrap()).unwrap();
    let output = finals([("output", "{{ 6 * 7 }}".into())]);
    let folders = [Path::new(".").into(), Path::new(".").into()];
    let origin = Origin::new(&Arc::default(), "h", Vec::from(folders));
    let scope = Scope::new(Arc::default(), "h", vec![vars.into(), output.into()], vec![], origin);
    let node = Node::new_text(template, &Place::line_of(&Source::inline("play.yml", template), 1));
    check::templates(&node, &Inputs::default()).map_err(|mistake| mistake.brief())?;
    scope.render(&node).map(|value| value.to_string()).map_err(|error| error.mistake.brief())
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
        ("{}", "{{ 'x' * 10000000000 }}", "too"),
        ("{}", &format!("{{{{ 1{} }}}}", " + 1".repeat(50_000)), "parts"),
        ("{}", &format!("{{{{ {}1{} }}}}", "(".repeat(500), ")".repeat(500)), "not valid Jinja"),
    ] {
        let error = render(vars, template).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn every_filter_and_test_that_the_check_accepts_exists() {
    let engine = &super::engine::ENGINE;
    for (kind, names) in [("filter", &engine.filters), ("test", &engine.tests)] {
        for name in names {
            assert_eq!(
                render("{}", &format!("{{{{ '{name}' is {kind} }}}}")),
                Ok("True".into()),
                "{name}"
            );
        }
    }
}
