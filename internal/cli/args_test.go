package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"weave-cni/internal/cniconf"
)

// dryRun parses a command line, with every command replaced by one that prints what it was given.
func dryRun(line string) (status int, output string) {
	var out strings.Builder
	t := &tool{program: "./tool", stdout: &out, stderr: &out}
	root := t.rootCommand()
	for _, cmd := range root.Commands() {
		cmd.RunE = func(cmd *cobra.Command, operands []string) error {
			words := []string{cmd.Name()}
			for _, name := range []string{"json", "range", "exclusive", "force", "fix"} {
				if flag := cmd.Flag(name); flag != nil && flag.Changed && flag.Value.String() != "false" {
					words = append(words, "+"+name)
				}
			}
			if t.given != (cniconf.Dirs{}) {
				words = append(words, fmt.Sprint(t.given))
			}
			out.WriteString(strings.Join(append(words, operands...), " "))
			return nil
		}
	}
	status = t.exitStatus(execute(root, strings.Fields(line)))
	return status, out.String()
}

func TestEveryReleasedSpellingWorks(t *testing.T) {
	t.Chdir("/")
	for want, lines := range map[string][]string{
		"status": {
			"status", "--local status", "-local status", "status -local", "status --json=false", "-json status -json=0",
			"-- status", "status --",
		},
		"status +json peers": {
			"status peers --json", "status -json peers", "--json status peers", "-json=true status peers",
			"status -- peers --json", "-- status -json peers",
		},
		"explain +json a b 80": {"explain a -json b --local 80", "explain -- a b 80 -json"},
		"explain -a -- -":      {"explain -- -a -- -- -"},
		"install +range +exclusive": {
			"install -range 10.1.0.0/16 -exclusive", "install --range=10.1.0.0/16 --exclusive=t",
			"install -exclusive -range=10.1.0.0/16",
		},
		"uninstall +force":           {"uninstall -force"},
		"doctor +fix":                {"doctor --fix"},
		"ps {/a /b}":                 {"-bin-dir /a -conf-dir=/b ps", "--bin-dir=/x ps --bin-dir a --conf-dir /b/"},
		"ps {/-json /--}":            {"ps -bin-dir -json -conf-dir --", "--bin-dir -json --conf-dir -- ps"},
		"ps {/status /--help}":       {"--bin-dir status --conf-dir --help ps"},
		"version {/a=b /etc/cni/x=}": {"version -bin-dir=/a=b -conf-dir /etc/cni/x="},
	} {
		for _, line := range lines {
			if status, got := dryRun(line); status != exitOK || got != want {
				t.Errorf("weave %s: status %d and %q, want %q", line, status, got, want)
			}
		}
	}
}

func TestARequestForHelpEndsTheLine(t *testing.T) {
	for want, lines := range map[string][]string{
		"Usage: weave COMMAND [FLAGS]": {
			"help", "-h", "--h", "-help", "--help=false", "--json help", "--help install", "-h --nonsense", "help help", "help --help",
		},
		"Usage: weave install [FLAGS]": {"help install", "help install extra", "install -h", "install -help --nonsense", "install x -h"},
		"Usage: weave explain FROM TO": {"explain --help", "-local help explain"},
	} {
		for _, line := range lines {
			if status, got := dryRun(line); status != exitOK || !strings.HasPrefix(got, want) || !strings.Contains(got, "--bin-dir DIR") {
				t.Errorf("weave %s: status %d and %q, want %q", line, status, got, want)
			}
		}
	}
}

func TestAMistakeIsNamedOnOneSafeLine(t *testing.T) {
	for line, want := range map[string]string{
		"":                         "name a command",
		"--json --":                "name a command",
		"launch --help":            `no command "launch"`,
		"help launch":              `no command "launch"`,
		"-- --json":                `no command "--json"`,
		"ps extra":                 `ps takes no argument, but got ["extra"]`,
		"status peers ipam":        "status takes [peers|connections|ipam]",
		"explain a b":              "explain takes FROM TO PORT",
		"ps -nonsense --help":      "not defined: -nonsense",
		"ps ---json":               "not defined: ---json",
		"ps -test.v":               "not defined: -test.v",
		"--force=true uninstall":   "not defined: --force",
		"ps --\x1b[2J":             "not defined: --?[2J",
		"ps --bin-dir":             "needs an argument: --bin-dir",
		"ps --bin-dir=":            "must name a directory",
		"--json=maybe help":        `"maybe"`,
		"install --range 10.0.0.0": "no prefix length",
	} {
		status, got := dryRun(line)
		if status != exitUsage || !strings.Contains(got, want) || !strings.HasSuffix(got, "; see ./tool --help\n") {
			t.Errorf("weave %q: status %d and %q, want %q", line, status, got, want)
		}
	}
}
