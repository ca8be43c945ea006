//! What the differential test renders.
//!
//! In a form, `$` and a letter stands for a smaller form: `s` a text, `i` a whole number, `n` any
//! number, `b` a boolean, `l` a list, `m` a map, `u` a list of users, `a` anything, `r` a regular
//! expression, `v` a version, `k` a small count, `t` a part of a template, and `w` white space.

use fastrand::Rng;

pub(super) const VARIABLES: &str = r#"
text: "one two\n\n  three\r\nfour\n"
path: /etc/app.d/main.conf
names: [web2, Web1, db, web10]
ports: [80, 443, 8080, 80]
config: {name: app, port: 80, tags: [a, b], nested: {on: true, ratio: 0.5}}
derived: "{{ config.port + 1 }}"
broken: "{{ nope }}"
partly: {good: "{{ ports[0] }}", bad: "{{ nope }}"}
users:
  - {name: ann, uid: 2, groups: [dev, ops], admin: true}
  - {name: Bob, uid: 1, groups: []}
  - {name: cy, uid: 2, groups: [dev]}
"#;

/// Each kind's letter, its leaves, and its other forms. Both are separated by ` ; ` or a line's end.
const KINDS: [(char, &str, &str); 13] = [
    (
        's',
        r#"'' ; 'a' ; 'Hello wORLD' ; ' pad ' ; 'a,b,,c' ; 'a=b=c' ; "it's" ; 'é ß ñ' ; '12' ; '-3.70' ; '1e3' ; '1_0' ; '0x1F'
           'yes' ; 'null' ; '010' ; '1:30' ; '2001-02-03' ; '<a&b>' ; '- x: #y' ; '/a/../b//c.tar.gz' ; '.rc' ; 'x\y' ; '1.5 MB'
           '2Kb' ; text ; path ; config.name ; names[1] ; 'a-b c_d(e' ; '😀' ; '%s' ; '0b1' ; '.5' ; 'inf' ; '1 byte' ; 'YQ==' ; '{"a": [1.0, -2e3, null]}' ; 'k: [on, 0o7, 1_0, ~]'"#,
        r#"$s | lower ; $s | upper ; $s | title ; $s | capitalize ; $s | trim ; $s | trim('a ') ; $a | string ; ($a ~ $a) ; ($s + $s)
           ($s * $k) ; $s | replace($s, $s) ; $s | replace('a', 'bb', $k) ; $s | center(9) ; $s | indent($k) ; $s | reverse
           $s | indent('> ', $b, $b) ; $s | truncate(7, $b, '..', $k) ; $a | quote ; $a | urlencode ; $s | e ; $a | b64encode
           $s | b64encode | b64decode ; $a | hash('sha256') ; $a | md5 ; $s | basename ; $s | dirname ; $s | normpath ; $s | comment
           $s | comment('xml') ; [$s, $s] | path_join ; $l | join($s) ; $u | join(',', attribute='name') ; $a | to_json ; $a | tojson
           $a | to_nice_json ; $a | to_json(indent=$k, sort_keys=$b, ensure_ascii=$b) ; $a | from_json | to_json ; $a | pprint
           $a | to_json | from_json | to_yaml ; $a | to_json | from_json | to_nice_yaml ; $a | type_debug ; $s | regex_escape
           $a | to_json | from_json | to_nice_yaml(indent=2, width=20, sort_keys=$b, explicit_start=$b) ; $s | regex_search($r)
           $s | regex_replace($r, '-') ; $s | regex_replace($r, '[\1]') ; $s | regex_replace($r, '\g<0>\n', multiline=$b, count=$k)
           $s | regex_replace($r, '', ignorecase=true) ; $n | human_readable ; $n | human_readable($b, 'K') ; ($s)[$i:] ; ($s)[::-1]
           ($s)[$i] ; ($s).strip() ; ($s).lstrip('a ') ; ($s).title() ; ($s).capitalize() ; ($s).zfill(5) ; ($s).center(8, '*')
           ($s).ljust(4) ; ($s).replace($s, '_') ; ($s).removeprefix('a') ; ($s).join(names) ; ('%s|%r' % ($a, $a)) ; ('%s' % $a)
           ('%5s|%-5s|%.2s' % ($a, $s, $s)) ; ('%d %03d %+d %x' % ($n, $n, $i, $i)) ; ('%.2f %8.1f %e %g' % ($n, $n, $n, $n))
           ('%(name)s %%' % $m) ; '%s-%s' | format($a, $a) ; '{} {}'.format($a, $a) ; '{0:>6}|{x:<4}|{0}'.format($s, x=$i)
           '{:.2f} {:05d} {:,} {:x}'.format($n, $i, $i, $i) ; '{0[name]} {{}}'.format($m) ; '%Y-%m-%d %H:%M %j %a %b %e' | strftime($n + 0, utc=true)"#,
    ),
    (
        'i',
        "0 ; 1 ; 2 ; 7 ; (-1) ; (-13) ; 1024 ; 123456789 ; derived ; ports[1] ; (2 ** 70) ; 1700000000123456789",
        "($i + $i) ; ($i - $i) ; ($i * $i) ; ($i // $i) ; ($i % $i) ; ($i ** $k) ; (-$i) ; $a | int ; $s | int(5, 16) ; $s | int(base=0)
         $a | length ; $i | abs ; $s | wordcount ; ($s).find($s) ; ($s).rfind('a') ; ($s).count($s) ; [1, 'a', 1.0].count($a) ; ($l).index($a)
         $s | human_to_bytes ; $u | sum(attribute='uid') ; $i | random(seed=$s ~ '') ; 100 | random($k, $k, seed=$i + 0) ; $i | round",
    ),
    (
        'n',
        "0.0 ; 0.5 ; 2.5 ; (-1.5) ; 2.675 ; 0.00001 ; 1e16 ; 1.5e+3 ; 3 ; 10 ; (-7) ; 1048576",
        "$i ; ($n + $n) ; ($n * $n) ; ($n / $n) ; ($n // $n) ; ($n % $n) ; ($n ** $k) ; ($n ** -1) ; (+$n) ; $a | float ; $n | round($k)
         $n | round($k, 'ceil') ; $n | round(-$k) ; $n | round(-1, 'floor') ; $n | round(0, 'floor') ; $n | abs ; $n | pow($k) ; $n | root ; $n | log ; $n | log(10) ; [$n, $n] | sum",
    ),
    (
        'b',
        "true ; false",
        "($a == $a) ; ($a != $a) ; ($n < $n) ; ($s <= $s) ; ($l > $l) ; ($n < $n <= $n) ; ($a in $l) ; ($s not in $s) ; ($s in $m) ; (not $a)
         $a | bool ; ($a is defined) ; ($a is none) ; ($a is string) ; ($a is number) ; ($a is integer) ; ($a is float) ; ($a is mapping)
         ($a is sequence) ; ($a is iterable) ; ($a is boolean) ; ($a is true) ; ($n is odd) ; ($n is divisibleby($n)) ; ($s is lower)
         ($a is truthy(convert_bool=$b)) ; ($l is any) ; ($l is all) ; ($l is subset($l)) ; ($l is contains($a)) ; ($s is abs)
         ($m is failed) ; ($m is changed) ; ($s is match($r)) ; ($s is search($r, ignorecase=$b)) ; ($s is regex($r, match_type='fullmatch'))
         ($v is version($v, '<')) ; ($v is version($v, '==')) ; ($v is version($v, 'ge', strict=true)) ; ($a is in($a))
         ($v is version($v, 'lt', version_type='semver')) ; ($v is version($v, '>', version_type='pep440')) ; ($s).startswith(($s, 'a'))
         ($s).endswith($s) ; ($s).isdigit() ; ($s).isalpha() ; ($s).isupper() ; ($s).isspace() ; ($a is sameas(true)) ; ($a is callable) ; ($s is regex($r, multiline=true))",
    ),
    (
        'l',
        "[] ; [3, 1, 2] ; ['b', 'A', 'a'] ; [1, 1.0, true] ; [[1, [2]], none, 'None'] ; (1, 2) ; names ; ports ; config.tags",
        r"[$a, $a] ; [$s, $s, $s] ; ($a, $n) ; ($l + $l) ; ($l * $k) ; ($l)[$i:$i] ; ($l)[::$i] ; $a | list ; $l | sort ; $l | sort($b, $b) ; $l | unique
          $l | reverse ; $l | flatten ; $l | flatten($k, $b) ; ports | union([$i, $i]) | sort ; $u | intersect($u)
          names | difference($l) | sort(case_sensitive=true) ; $l | zip($l) ; $l | zip_longest($l, fillvalue=0) ; $l | product($l) ; $l | batch($k, 'x')
          $l | slice($k) ; $l | map('string') ; $l | map('int') ; $l | map('default', 1) ; $l | select ; $l | reject('string') ; $l | select('>', $n)
          $l | select('match', $r) ; $l | shuffle(seed='x') ; $u ; $u | map(attribute='name') ; $u | map(attribute='groups.0', default='-')
          $u | map(attribute='admin') | select('defined') ; $u | groupby('uid') ; $u | groupby('name') | map(attribute='grouper')
          $u | subelements('groups') ; $m | dict2items ; $m | dictsort ; $m | items ; ($m).keys() ; ($m).values() ; ($m).items() ; $s | split
          $s | split(',') ; ($s).split('=', maxsplit=$k) ; ($s).rsplit(none, $k) ; ($s).splitlines() ; ($s).partition('=') ; $s | splitext
          $s | regex_findall($r) ; $s | regex_search($r, '\1') ; range($k) | list ; range(9, $k, -2)[1:] | list ; $l | map('extract', $m)
          query('items', $l, $a) ; query('nested', $l, $l) ; query('together', $l, $l) ; query('indexed_items', $l) ; query('dict', $m)",
    ),
    (
        'm',
        "{} ; {'a': 1, 'B': 0} ; {2: 'x', 1: 'y'} ; {'failed': 1, 'results': [{'changed': true}]} ; config ; config.nested ; users[0]",
        "{$s: $a, 'name': $a} ; {'tags': $l, 'nested': $m} ; dict(a=$a) ; dict($l | zip($l)) ; $m | combine($m) ; $m | dict2items | items2dict
         [$m, $m] | combine(recursive=true, list_merge='append') ; $m | combine($m, list_merge='prepend_rp') ; $u | rekey_on_member('name')
         $u | rekey_on_member('uid') ; $u | items2dict('name', 'uid') ; $u | max(attribute='uid')",
    ),
    (
        'u',
        "users",
        "$u | selectattr('admin', 'defined') ; $u | rejectattr('uid', 'eq', $i) ; $u | selectattr('groups') ; $u | sort(attribute='name')
         $u | sort($b, attribute='uid,name') ; $u | unique(attribute='uid') ; $u | selectattr('name', 'in', $a)",
    ),
    (
        'a',
        "none ; $s ; $s ; $i ; $n ; $b ; $l ; $m ; nope ; broken ; partly.good ; partly.bad",
        "$s ; $s ; $i ; $n ; $b ; $l ; $l ; $m ; $a | default($a) ; $a | default($a, true) ; ($a if $a else $a) ; ($a or $a) ; ($a and $a)
         $a | ternary($a, $a) ; $a | mandatory ; $l | first ; $l | last ; $l | min ; $l | max ; ($l)[$i] ; ($m).name ; ($m)[$s] ; ($a).x.y | d(0)
         ($m).get($s) ; ($m).get('a', $a) ; $a | to_json | from_json ; $s | from_json ; $a | to_json | from_yaml ; $s | b64decode | b64encode ; [$a, omit] ; {'k': omit} ; $l | random(seed=$k)",
    ),
    (
        'r',
        r"'(.*)' ; 'a*' ; '^' ; '$' ; '(\w+)' ; '\s+' ; '\b' ; '(a)|b' ; '[^a-c,]+' ; '(\d+)\.?(\d*)' ; '^(.*?)=' ; '(?i)(h)' ; 'a|' ; '|a' ; '(.)\1'
          '\W{,2}' ; '(?<=a)(.)' ; '[\w.-]+$' ; '.*?' ; '[]a[]' ; 'a{' ; '(?P<x>o)\Z' ; '(?m)^\s*(\S)' ; '(' ; '*a' ; '\/' ; '(?x) a \, b'",
        "",
    ),
    (
        'v',
        "'1.0' ; '1.0.0' ; '1.10' ; '1.9.1' ; 'v1.2' ; '2.0.0-rc.1' ; '2.0.0-2' ; '2.0.0+b' ; '1.0a1' ; '1.0rc2' ; '1.0.post1' ; '1.0.dev2' ; '1.0-RC' ; '01.2.3' ; 1.5 ; 2 ; ''",
        "",
    ),
    ('k', "0 ; 1 ; 2 ; 3", ""),
    ('w', "_ ; _ ; _ _ ; _\\n_ ; _\\n  _ ; _\\n\\n_ ; _\\r\\n_ ; x", ""),
    (
        't',
        "{{ $a }} ; {{ $s }} ; $w ; {# note #} ; {%- raw %}$w{{ x }}$w{% endraw %}",
        "$t$w$t ; $w{{- $a -}}$w ; {% if $a %}$w$t$w{% else %}$t{% endif %}$w ; $w{%- if $b -%}$w$t{%+ endif +%}$w ; {{ $a, $a }}
         {% for x in $l %}$w{{ loop.index }}{{ x }}{{ ',' if not loop.last }}$w{% else %}$t{% endfor %}$w
         {% for x in $l if x %}{{ loop.revindex }}{{ loop.cycle('a', 'b') }}{{ loop.previtem | d('-') }}{{ loop.changed(x) }}{% endfor %}
         {% for k, v in ($m).items() %}{{ k }}={{ v }}$w{% endfor %} ; {% set x = $a %}{% for y in 1, 2 %}{% set x = y %}{% endfor %}{{ x }}
         {% set x %}$t{% endset %}{{ [x] }} ; {% filter upper %}$t{% endfilter %} ; {% with x = $a %}$t{{ x }}{% endwith %}
         {% macro m(x, y=$a) %}$t{{ y }}{% endmacro %}{{ [m(1), m(nope, y=2)] }} ; {% macro m() %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m($a, k=$a) }}
         {% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(x) m() %}{{ x }}$t{% endcall %}
         {% set n = namespace(all=[]) %}{% for x in $l %}{% set n.all = n.all + [x] %}{% endfor %}{{ n.all }}
         {% set x = [] %}{% for y in $l if y not in x %}{{ x.append(y) }}{% endfor %}{{ x }} ; {% set x = $l %}{{ x.pop() }}$w{{ x }}
         {% set x = $m %}{% set _ = x.update($m, z=1) %}{% set _ = x.setdefault('l', []).extend($l) %}{{ x }}
         {% set _ = config.tags.insert($i, $s) %}{{ config.tags }} ; {% set a, b = $l %}{{ b }}
         {% for x in [[1, [2]], 3] recursive %}{{ loop.depth }}{{ loop(x) if x is iterable else x }}{% endfor %}
         {% set j = joiner() %}{% set c = cycler(1, 2) %}{% for x in $l %}{{ j() }}{{ c.next() }}{% endfor %}",
    ),
];

pub(super) fn template(random: &mut Rng) -> String {
    let depth = random.usize(1..4);
    match random.u8(..5) {
        0 => form('t', depth, random),
        _ => format!(
            "{{{{ {} }}}}",
            form(char::from(*random.choice(b"sssinbbllma").unwrap()), depth, random)
        ),
    }
}

fn form(kind: char, depth: usize, random: &mut Rng) -> String {
    let (_, leaves, others) = KINDS.iter().find(|own| own.0 == kind).unwrap();
    let forms = if depth == 0 || others.is_empty() { leaves } else { others };
    let forms: Vec<&str> =
        forms.lines().flat_map(|line| line.split(" ; ")).map(str::trim).collect();
    let mut rest = random.choice(forms).unwrap();
    if kind == 'w' {
        return rest.replace('_', "").replace("\\n", "\n").replace("\\r", "\r");
    }
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once('$').filter(|_| kind != 'r') {
        let wanted = after.chars().next().unwrap();
        // Now and then a value of any type, to compare what is refused.
        let wanted = if "sinblm".contains(wanted) && random.u8(..12) == 0 { 'a' } else { wanted };
        out.extend([before, &form(wanted, random.usize(..depth.max(1)), random)]);
        rest = &after[1..];
    }
    out + rest
}

/// Each is rendered as a template file.
pub(super) const FILES: &[(&str, &str)] = &[
    ("plain.j2", "no\r\nmarks\r\n"),
    ("crlf.j2", "a\r\n{{ 1 }}\r\n{% if true %}\r\nb\r\n{% endif %}\r\n"),
    ("ends.j2", "{{ 'a' }}\n\n\n"),
    ("native.j2", "{{ config }}\n"),
    ("empty.j2", "{% if false %}x{% endif %}\n"),
    (
        "escapes.j2",
        r#"{{ "a\nb\t\\ \d \x41 \101 \u00e9 \"" }}{% set x = 'c\n' %}{{ x }}{{ 'a1' | regex_replace('\d', '\\\\') }}"#,
    ),
    (
        "header.j2",
        "#jinja2: lstrip_blocks: True, trim_blocks: False\n  {% if true %}\n  x\n  {%+ endif %}\n  {# c #}\n",
    ),
    (
        "delimiters.j2",
        "#jinja2:variable_start_string:'[%', variable_end_string:'%]'\n{{ a }} [% ports[0] %] [% 'x\\ty' %]\n",
    ),
    ("newlines.j2", "#jinja2: newline_sequence: '\\r\\n'\na\n{{ text }}\nb\n"),
    ("lines.j2", "#jinja2: line_statement_prefix: '%'\n% for x in ports\n{{ x }}\n% endfor\nend\n"),
    ("bad-header.j2", "#jinja2: colour: True\nx"),
    (
        "variables.j2",
        "# {{ ansible_managed }}\n{{ template_path }} {{ template_fullpath }} {{ template_uid }} {{ template_host }} {{ template_destpath }} {{ template_mtime.year }} {{ template_run_date.year }}\n",
    ),
    ("templates/part.j2", "{% set inner = 1 %}part {{ x | default('none') }} {{ derived }}\n"),
    ("sub/near.j2", "near\n"),
    (
        "sub/includes.j2",
        "{% for x in [1, 2] %}\n{% include 'part.j2' %}\n{% endfor %}{% include ['no.j2', 'near.j2'] %}{% include 'no.j2' ignore missing %}{{ inner is defined }}\n",
    ),
    ("sub/escapes-folder.j2", "{% include '../ends.j2' %}"),
    (
        "macros.j2",
        "{% set shared = 5 %}{% macro show(x, y='y') -%}\n{{ x }}{{ y }}{{ shared }}{{ path | default('unseen') }}\n{%- endmacro %}body",
    ),
    (
        "imports.j2",
        "{% import 'macros.j2' as m %}{% from 'macros.j2' import show as s, shared with context %}{{ m.show(1) }} {{ s(2, y=3) }} {{ shared }} {{ m }}\n",
    ),
    (
        "base.j2",
        "head {{ title | default('') }}\n{% block body %}base{% endblock %}\n{% for x in [1] %}{% block row scoped %}{{ x }}{% endblock %}{% block hidden %}{{ x is defined }}{% endblock %}{% endfor %}\n{{ self.body() }}\n",
    ),
    ("middle.j2", "{% extends 'base.j2' %}{% block body %}middle {{ super() }}{% endblock %}"),
    (
        "child.j2",
        "before\n{% extends 'middle.j2' %}{% set title = 'T' %}dropped{% block body %}child {{ super() }}{% endblock %}{% block row %}[{{ x }}]{% endblock %}\n",
    ),
    ("itself.j2", "{% include 'itself.j2' %}"),
    ("files/a.conf", " a \n\n"),
    ("files/{b}.conf", "b"),
];

pub(super) const LOOKUPS: &str = "lookup('file', 'a.conf')
lookup('file', 'a.conf', 'plain.j2', lstrip=true, rstrip=false)
lookup('file', 'absent', errors='ignore')
query('fileglob', 'a.*', '{b}*', '{a,b}.conf', 'sub/n[a-e]**', '[.conf')
query('first_found', ['no', 'sub/near.j2'])
query('first_found', 'a.conf', skip=true)
query('first_found', files=['no', 'near.j2'], paths=['x', 'sub'])
query('first_found', {'files': 'no,near.j2', 'paths': 'x:sub'})
query('first_found', {'files': ['/etc/passwd']})
lookup('template', 'part.j2', template_vars={'x': 1})
lookup('template', 'ends.j2', variable_start_string='[[', variable_end_string=']]')
query('sequence', start=1, end=5, stride=2)
query('sequence', '2-8/3:vm%02d', '2', 'count=2 start=0', 'count=0', 'start=3 end=1 stride=-1')
query('sequence', 'start=3 end=1')
query('subelements', users, 'groups')
query('subelements', [config, {}], 'tags', {'skip_missing': true})
query('vars', 'derived', 'nope', default=0)
lookup('vars', 'nope') | default('unset')
lookup('env', 'NO_SUCH_VARIABLE', default=undef()) | default('unset')
lookup('list', 'a', 'b')
lookup('pipe', 'echo a; echo')
query('lines', 'seq 2')";
