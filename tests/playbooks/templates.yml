# Jinja: native types, undefined values, filters, tests and lookups.
- hosts: all[0]
  gather_facts: false
  vars:
    mixed: [1, a, true, null, {a: 1.0}]
    nothing: null
    broken: "{{ nowhere }}"
    partly: {ok: 1, bad: "{{ nowhere }}", twice: "{{ partly.ok * 2 }}"}
    mode: 0644
    users:
      - {name: ann, uid: 2, keys: [a, b], admin: true}
      - {name: bob, uid: 1, keys: [c]}
    got:
      list: "{{ mixed }}"
      number: "{{ 1 + 1 }}"
      text: "{{ 1 }}{{ 2 }}"
      spelt: "x {{ mixed }}{{ nothing }} {{ true }}"
      branch: "{% if true %}{{ [1] }}{% endif %}"
      empty: "{% if false %}1{% endif %}"
      lines: |
        {% for user in users %}
        {{ user.name }}
        {% endfor %}
      backslashes: '{{ "a\nb" | length }}'
      group: '{{ "web-12" | regex_replace("^(\w+)-(\d+)$", "\2.\1") }}'
      search: '{{ "v=12;" | regex_search("v=(\d+)", "\1") }}'
      all: '{{ "a1b22" | regex_findall("\d+") }}'
      built: "{% set out = [] %}{% for user in users %}{% set _ = out.append(user.uid) %}{% endfor %}{{ out }}"
      merged: "{% set out = {} %}{% for user in users %}{% set _ = out.update({user.name: user.uid | default(0)}) %}{% endfor %}{{ out }}"
      counted: "{% set ns = namespace(n=0) %}{% for user in users if user.admin is defined %}{% set ns.n = ns.n + 1 %}{% endfor %}{{ ns.n }}"
      raw: "{% raw %}{{ .Id }}{% endraw %}"
      unsafe: !unsafe "{{ 1 }}"
      nested: "{{ lookup('vars', '{{ which }}') }}"
    which: mode
  tasks:
    - name: Types survive
      assert:
        that:
          - got.list == mixed and got.number == 2 and got.text == '12' and got.branch == [1]
          - "got.spelt == \"x [1, 'a', True, None, {'a': 1.0}] True\""
          - got.empty is none and mode == 420 and got.nested == 420
          - got.lines == 'ann\nbob\n'
          - got.backslashes == 4 and 'a\nb' | length == 3
          - got.group == '12.web' and got.search == ['12'] and got.all == ['1', '22']
          - "got.built == [2, 1] and got.merged == {'ann': 2, 'bob': 1} and got.counted == 1"
          - got.raw | length == 9 and got.unsafe | length == 7
          - "[1, 'a', 1.5, [], {}, true, none] | map('type_debug') | list == ['int', 'str', 'float', 'list', 'dict', 'bool', 'NoneType']"
    - name: Undefined values pass through until they are used
      assert:
        that:
          - broken is not defined and broken | default('x') == 'x'
          - nowhere.a.b is undefined and nowhere['a'][0] | upper | default(4) == 4
          - partly.twice == 2 and partly.bad is undefined
          - (nowhere | default({})).a | default(5) == 5
          - mode | default(nowhere.a) == 420 and '' | default('d', true) == 'd' and nothing | d(1) is none
          - (nowhere is defined) | ternary(nowhere.a, 'no') == 'no'
          - users | map(attribute='admin', default=false) | list == [true, false]
          - users | selectattr('admin', 'defined') | map(attribute='name') | list == ['ann']
          - users | map(attribute='admin') | select('defined') | list == [true]
          - users | selectattr('a.b', 'defined') | list == []
          - "[] | first | default('none') == 'none'"
    - name: Text
      assert:
        that:
          - "'%s-%02d' % ('a', 1) == 'a-01' and '%d' % 3 == '3' and '{}!'.format(1) == '1!' and '%s' | format(2) == '2'"
          - "'a,b'.split(',') == ['a', 'b'] and 'a b' | split | last == 'b' and 'a.b.c'.rsplit('.', 1) == ['a.b', 'c']"
          - "'web1'.startswith('web') and '7'.zfill(3) == '007' and ' a '.strip() | upper == 'A'"
          - "'3.7' | int == 3 and 'x' | int == 0 and ' 4\n' | int == 4 and 'x' | int(9) == 9 and '1.5' | float == 1.5 and 'x' | float == 0"
          - "none | int == 0 and true | int == 1 and '0x1f' | int(base=16) == 31 and 10 | int(base=16) == 10"
          - "['yes', 'no', 'On', 1, 0, true] | map('bool') | list == [true, false, true, true, false, true]"
          - "'/a/b.tar.gz' | basename == 'b.tar.gz' and '/a/b' | dirname == '/a' and 'a/b.c' | splitext | list == ['a/b', '.c']"
          - "['/a', 'b'] | path_join == '/a/b' and '/a/../b/.' | normpath == '/b'"
          - "'é' | b64encode == 'w6k=' and 'w6k=' | ansible.builtin.b64decode == 'é'"
          - "'a' | hash('md5') == '0cc175b9c0f1b6a831c399e269772661' and ('a' | checksum)[:8] == '86f7e437'"
          - "'a\n' is match('a$') and 'ba' is not match('a') and 'bA' is search('a', ignorecase=true)"
          - "'a' | regex_search('b') is none and 'a.b' | regex_escape | length == 4"
          - "'one two three' | truncate(9, leeway=0) == 'one...' and 'a\nb' | indent(2) == 'a\n  b'"
          - "'1.10' is version('1.9', '>') and '2.0.0-rc1' is version('2.0.0', 'lt', version_type='semver')"
          - "1536 | human_readable == '1.50 KB' and '2 MB' | human_to_bytes == 2097152"
          - "'%Y-%m-%d' | strftime(86400, utc=true) == '1970-01-02' and now().year > 2020"
          - 7 // 2 == 3 and 7 / 2 == 3.5 and 2 | pow(3) == 8 and 2.46 | round(1) == 2.5 and 2.1 | round(0, 'ceil') | int == 3
          - 10 | random < 10 and [4] | random == 4 and 99 | random(seed='a') == 99 | random(seed='a')
    - name: Collections
      assert:
        that:
          - "[1, [2, [3, none]]] | flatten == [1, 2, 3] and [1, [2, [3]]] | flatten(1) == [1, 2, [3]]"
          - "[1, 2] | union([2, 3]) | sort == [1, 2, 3] and [1, 2] | intersect([2]) == [2] and [1, 2] | difference([2]) == [1]"
          - "[1, 2] | zip('ab') | map('join') | list == ['1a', '2b'] and [1, 2] | product([3]) | map('sum') | list == [4, 5]"
          - "dict(['a'] | zip([1])) == {'a': 1}"
          - "{'a': 1} | dict2items == [{'key': 'a', 'value': 1}] and users | items2dict(key_name='name', value_name='uid') == got.merged"
          - "{'a': {'b': [1]}} | combine({'a': {'b': [2], 'c': 3}}, recursive=true, list_merge='append') == {'a': {'b': [1, 2], 'c': 3}}"
          - users | sort(attribute='uid') | map(attribute='name') | join(',') == 'bob,ann'
          - users | sum(attribute='uid') == 3 and (users | max(attribute='uid')).name == 'ann'
          - users | subelements('keys') | map('last') | list == ['a', 'b', 'c']
          - users | selectattr('name', 'in', ['bob']) | length == 1 and users | rejectattr('name', 'match', 'a') | length == 1
          - "[0, 1] | map('extract', users, 'name') | list == ['ann', 'bob']"
          - "[1] is subset([1, 2]) and [1, 2] is contains(2) and [0, 1] is any and [0, 1] is not all"
          - partly.keys() | list == ['ok', 'bad', 'twice'] and users[-1].get('admin', 7) == 7 and users[1:] | length == 1
          - range(3) | list == [0, 1, 2] and [3, 1, 3] | unique == [3, 1] and [1] + [2] == [1, 2]
    - name: JSON and YAML
      assert:
        that:
          - "mixed | to_json == '[1, \"a\", true, null, {\"a\": 1.0}]' and mixed | to_json | from_json == mixed"
          - "{'b': [1], 'a': {}} | to_nice_json == '{\n    \"a\": {},\n    \"b\": [\n        1\n    ]\n}'"
          - "{'b': [1, {'c': 2}], 'a': {'x': 'yes'}} | to_yaml == \"a: {x: 'yes'}\nb:\n- 1\n- {c: 2}\n\""
          - "[{'a': 1, 'b': {'c': 2}}] | to_nice_yaml == '-   a: 1\n    b:\n        c: 2\n'"
          - users | to_nice_yaml(indent=2) | from_yaml == users
    - name: Lookups run on the submitter, in the playbook's folder
      assert:
        that:
          - lookup('env', 'LANG') | length > 0 and lookup('env', 'NO_SUCH_VARIABLE', default='d') == 'd'
          - lookup('pipe', 'pwd') == playbook_dir and query('lines', 'seq 2') == ['1', '2']
          - lookup('file', 'motd.j2') | length == 25 and lookup('template', 'files/motd.j2') == 'mode 420 of 2\n'
          - query('fileglob', 'files/*.j2') | map('basename') | list == ['motd.j2']
          - lookup('first_found', ['vars/no.yml', 'vars/common.yml']) | basename == 'common.yml'
          - lookup('file', 'absent', errors='ignore') is none
          - (playbook_dir ~ '/files') is directory and '/no/such' is not exists

- hosts: all
  gather_facts: false
  tasks:
    - assert:
        that:
          - "'a_b c'.title() == 'A_B C'"
          - ansible_host == inventory_hostname
