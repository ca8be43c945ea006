//! The package's config files, and the compose file. `scripts/rehearse` tests the package itself.

use hostq_tests::Fleet;
use toml::Table;

const WORKER: &str = include_str!("../../packaging/etc/config.toml");
const COLLECTOR: &str = include_str!("../../packaging/etc/collector.toml");
const SERVER: &str = include_str!("../../packaging/etc/server.toml");

fn uncommented(file: &str) -> String {
    let is_setting = |rest: &&str| rest.starts_with(|c: char| c.is_ascii_lowercase() || c == '[');
    let lines = file.lines().map(|line| line.strip_prefix('#').filter(is_setting).unwrap_or(line));
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn the_config_files_parse_as_shipped_and_with_every_setting_uncommented() {
    let fleet = Fleet::new();
    for file in [WORKER, COLLECTOR, SERVER].into_iter().flat_map(|it| [it.into(), uncommented(it)])
    {
        // A bad ID is refused after the file has been read, and before anything that it names is.
        fleet.write("config.toml", file);
        fleet.run(["status", "--config", "config.toml", "nonsense"]).exits(2).says("job ID");
    }
}

#[test]
fn the_config_files_show_every_setting() {
    let fleet = Fleet::new();
    let mut shown: Table = uncommented(COLLECTOR).parse().unwrap();
    shown.extend(uncommented(SERVER).parse::<Table>().unwrap());
    shown.extend(uncommented(WORKER).parse::<Table>().unwrap());
    for name in ["", "tls.", "worker.", "collector.", "server."] {
        fleet.write("config.toml", format!("{name}zzzzzzzzzz = 1"));
        let refusal = fleet.run(["hosts", "--config", "config.toml"]).exits(2).stderr;
        let known = refusal.split_once("this table takes ").expect(&refusal).1.trim();
        let table = name.strip_suffix('.').map_or(&shown, |name| shown[name].as_table().unwrap());
        for key in known.split(", ") {
            assert!(table.contains_key(key), "packaging/etc lacks {name}{key}");
        }
    }
}

#[test]
fn the_compose_file_uses_real_flags() {
    let (fleet, file) = (Fleet::new(), include_str!("../../compose/compose.yaml"));
    let commands = file.lines().filter_map(|line| line.trim().strip_prefix("command: "));
    let commands: Vec<_> = commands.filter(|command| !command.starts_with('[')).collect();
    assert_eq!(commands.len(), 4);
    for command in commands {
        // Arguments are judged in order, so a bad one wins over this.
        fleet.run(command.split(' ').chain(["--help"])).success();
    }
}
