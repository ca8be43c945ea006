use super::*;
use crate::source::Inputs;

const INI: &str = "\
lone ansible_host=10.0.0.1 # a comment
[web]
web[01:03]:2222 zone=\"east side\"
[db]
db[a:b]
web03
[prod:children]
web
db
[empty]
[all:vars]
tier=all
[prod:vars]
tier = prod
[web:vars]
tier=web
";

fn read(name: &str, text: &str) -> Result<Inventory, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, text).unwrap();
    let mut inventory = Inventory::default();
    inventory
        .read(path.to_str().unwrap(), &Inputs::default())
        .map_err(|mistake| mistake.to_string())?;
    Ok(inventory)
}

fn variable(inventory: &Inventory, host: &str, name: &str) -> String {
    match &inventory.variables()[host].0[name] {
        Var::Written(node) => format!("{:?}", node.literal()),
        Var::Final(value) | Var::Secret(value) => format!("{value:?}"),
    }
}

#[test]
fn patterns_join_intersect_exclude_and_slice() {
    let inventory = read("hosts", INI).unwrap();
    for (pattern, expected) in [
        ("all", "lone web01 web02 web03 dba dbb"),
        ("db:web", "dba dbb web03 web01 web02"),
        ("!db:web", "web01 web02"),
        ("web,&db", "web03"),
        ("!prod", "lone"),
        ("web[0], db[-1]", "web01 web03"),
        ("web[1:]", "web02 web03"),
        ("web[0:1]", "web01 web02"),
        ("db?", "dba dbb"),
        ("~web0[12]", "web01 web02"),
        ("ungrouped 127.0.0.1", "lone localhost"),
        ("empty", ""),
    ] {
        assert_eq!(inventory.select(pattern, true).unwrap().join(" "), expected, "{pattern}");
    }
    assert!(
        inventory
            .select("web,prdo", true)
            .unwrap_err()
            .to_string()
            .contains("did you mean `prod`?")
    );
}

#[test]
fn a_range_of_numbers_means_what_it_does_in_a_report() {
    let inventory = read("hosts", "web[0:21]\nn[08:10]\nn1\na[1:12].dc2\n").unwrap();
    for (pattern, expected) in [
        ("web[10-12]", "web10 web11 web12"),
        ("n1, web[1-2,9-10]", "n1 web1 web2 web9 web10"),
        ("n[1,08-09]", "n08 n09 n1"),
        ("a[9-11].dc2:!a[10,11].dc2", "a9.dc2"),
        ("a[10:11].dc2", "a10.dc2 a11.dc2"),
        ("web[12]?:&web[19-20]", "web19 web20"),
    ] {
        assert_eq!(inventory.select(pattern, true).unwrap().join(" "), expected, "{pattern}");
    }
    let deep = format!("{}a{}", "{b,".repeat(400), "}".repeat(400));
    for pattern in ["web[20-10]", "web[1-20:2]", "web[1-99999999]", &deep] {
        let error = inventory.select(pattern, true).unwrap_err().to_string();
        assert!(error.contains("not a usable pattern"), "{error}");
    }
}

#[test]
fn a_child_groups_variable_outranks_its_parents() {
    let inventory = read("hosts", INI).unwrap();
    let tiers = ["lone", "dba", "web01"].map(|host| variable(&inventory, host, "tier"));
    assert_eq!(tiers, ["'all'", "'prod'", "'web'"]);
    assert_eq!(variable(&inventory, "web02", "zone"), "'east side'");
}

#[test]
fn ini_values_are_python_literals_where_they_can_be() {
    for (written, expected) in [
        ("3", "3"),
        ("True", "True"),
        ("true", "'true'"),
        ("no", "'no'"),
        ("0644", "'0644'"),
        ("1:30", "'1:30'"),
        ("None", "None"),
        ("['a', 2]", "['a', 2]"),
        ("[a, b]", "'[a, b]'"),
        ("\"5\"", "'5'"),
        ("{{ x }}", "'{{ x }}'"),
        ("a: b", "'a: b'"),
        ("", "''"),
    ] {
        let inventory = read("hosts", &format!("h\n[all:vars]\nv={written}")).unwrap();
        assert_eq!(variable(&inventory, "h", "v"), expected, "{written}");
    }
}

#[test]
fn labels_make_groups_and_patterns() {
    let worker = |name: &str, role: &str| RosterEntry {
        name: name.into(),
        labels: [("role".into(), role.into())].into(),
    };
    let mut inventory = Inventory::default();
    inventory.add_roster(&[worker("a", "web-eu"), worker("b", "db")], true);
    assert_eq!(inventory.select("role_web_eu", true).unwrap(), ["a"]);
    assert_eq!(inventory.select("role=db", true).unwrap(), ["b"]);
}

#[test]
fn a_faulty_inventory_is_refused_with_its_line() {
    for (name, text, cause) in [
        (
            "hosts",
            "[a:children]\nb\n[b:children]\na",
            "hosts:4:1: the group `a` would contain itself",
        ),
        ("hosts", "[web]\nw\n[wbe:vars]\na=1", "did you mean `web`?"),
        ("hosts", "web1 web2", "`web2` is not `key=value`"),
        ("hosts", "web1,web2", "is not a host name"),
        ("hosts", "w[0:99999][0:99999]", "more than 100000 hosts"),
        ("hosts", "#!/bin/sh", "this script is not executable"),
        ("h.yml", "plugin: aws_ec2", "plugins are not supported"),
        ("h.yml", "web:\n  host:\n    a:", "did you mean `hosts`?"),
    ] {
        let error = read(name, text).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}
