package compat

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

func newReleasedNode(t testing.TB) *harness.Node {
	n := harness.NewBlankNode(t)
	n.Programs = harness.ReleasedDir()
	return n
}

// releasedCommands reads the released tool's help, on a node that runs it.
func releasedCommands(n *harness.Node) []string {
	commands := harness.Matches(`(?m)^  (\w+) +[A-Z]`, n.Weave("--help").Exits(0).Stdout)
	harness.Mentions(n.T, fmt.Sprint(commands), "install", "version")
	return commands
}

func TestTheGoAPIHasNoIncompatibleChange(t *testing.T) {
	apidiff := func(dir string, args ...string) string {
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), filepath.Join(harness.Checkout, ".tools/apidiff/apidiff"), args...)
		cmd.Dir, cmd.Stderr = dir, &stderr
		output, err := cmd.Output()
		if err != nil {
			t.Fatalf("%v: %v\n%s", cmd.Args, err, &stderr)
		}
		return string(output)
	}
	for _, name := range []string{"plugin", "ipam", "netutil"} {
		released := filepath.Join(t.TempDir(), name)
		apidiff(harness.ReleasedTree(), "-w", released, "weave-cni/"+name)
		if changes := apidiff(harness.Checkout, "-incompatible", released, "weave-cni/"+name); changes != "" {
			t.Errorf("%s has incompatible changes:\n%s", name, changes)
		}
	}
}

// flagValues has a value for each word that the released help puts after a flag.
var flagValues = map[string]string{"DIR": "/opt/other", "CIDR": "10.7.0.0/24"}

// spellings returns the ways to write a flag, which is given as the help shows it.
func spellings(t testing.TB, flag string) (ways [][]string) {
	name, placeholder, takesValue := strings.Cut(flag, " ")
	value, known := flagValues[placeholder]
	if takesValue && !known {
		t.Fatalf("flagValues has nothing for --%s", flag)
	}
	for _, spelt := range []string{"-" + name, "--" + name} {
		if takesValue {
			ways = append(ways, []string{spelt, value}, []string{spelt + "=" + value})
		} else {
			ways = append(ways, []string{spelt}, []string{spelt + "=true"}, []string{spelt + "=false"})
		}
	}
	return ways
}

// tryCommandLine runs the tool where only a competitor is installed, and notes what it did. It returns the exit status.
func tryCommandLine(n *harness.Node, f harness.Facts, args []string) int {
	n.Enter()
	dirs := []string{"/opt/cni", "/opt/other", "/etc/cni", "/var/lib/weave"}
	for _, dir := range dirs {
		n.Must(os.RemoveAll(dir))
	}
	n.Write(harness.ConfDir+"/20-flannel.conf", harness.Flannel)
	r := n.Weave(args...)
	settings, _ := os.ReadFile("/var/lib/weave/node.json")
	f.Add("weave %s: status %d, JSON %t, stores the range %t",
		args, r.Status, json.Valid([]byte(r.Stdout)), strings.Contains(string(settings), flagValues["CIDR"]))
	for _, dir := range dirs {
		n.Must(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, missing error) error {
			if missing == nil && !strings.Contains(path, "weave-plugin-") { // that name has the version in it
				f.Add("weave %s: leaves %s", args, path)
			}
			return nil
		}))
	}
	return r.Status
}

func TestEveryReleasedFlagWorksInEverySpelling(t *testing.T) {
	t.Parallel()
	const usageError = 2
	operands := map[string][]string{"explain": {"10.32.0.2", "10.32.0.3", "80"}}
	for _, command := range releasedCommands(newReleasedNode(t)) {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			released, current := newReleasedNode(t), harness.NewBlankNode(t)
			plain := append([]string{command}, operands[command]...)
			lines := [][]string{
				plain, {"help"}, {"help", command}, {"-h"}, {"-help"}, {command, "-h"}, {command, "-help"}, {command, "--help"},
			}
			for _, flag := range harness.Matches(`(?m)^  --([\w-]+(?: [A-Z]+)?) `, released.Weave("help", command).Exits(0).Stdout) {
				for _, spelt := range spellings(t, flag) {
					lines = append(lines, slices.Concat(spelt, plain), slices.Concat(plain, spelt))
					if len(plain) > 1 {
						lines = append(lines, slices.Concat(plain[:2], spelt, plain[2:]))
					}
				}
			}
			want, got := harness.Facts{}, harness.Facts{}
			for _, line := range lines {
				if found := (harness.Facts{}); tryCommandLine(released, found, line) != usageError {
					maps.Copy(want, found)
					tryCommandLine(current, got, line)
				}
			}
			harness.WantSuperset(t, want, got, "[--local "+command, " -json]", " -bin-dir=/opt/other]")
		})
	}
}

// toolJSON has every command print JSON, on a node that gives it something to put in each list.
func toolJSON(n *harness.Node, commands []string) harness.Facts {
	f := harness.Facts{}
	note := func(args ...string) {
		n.T.Helper()
		f.AddJSON(n.T, fmt.Sprint("weave ", args), n.Weave(append(args, "--json")...).Stdout)
	}
	n.Outside()
	n.Write(harness.ConfDir+"/20-flannel.conf", harness.Flannel)
	n.Write("/opt/net.d/05-flannel.conf", harness.Flannel)
	n.StartRuntime("containerd", "")
	note("install", "--conf-dir", "/opt/net.d") // warns
	note("uninstall", "--conf-dir", "/opt/net.d")
	note("install", "--range", "10.1.0.0/24,fd00::/120")
	n.StartPod("CNI_ARGS=K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web")
	n.StartPod().Vanish() // a finding
	for _, command := range commands {
		if command != "explain" { // only an agent answers it; uninstall refuses, with an error
			note(command)
		}
	}
	note("doctor", "--fix")
	note("uninstall", "--force")
	return f
}

func TestTheToolPrintsEveryReleasedJSONKey(t *testing.T) {
	t.Parallel()
	released := newReleasedNode(t)
	commands := releasedCommands(released)
	harness.WantSuperset(t, toolJSON(released, commands), toolJSON(harness.NewBlankNode(t), commands),
		".checks[].findings[].remedy", ".runtimes[].binDirs[]", "[].hostLink", ".warnings[]", ".error is", ".fixed[]")
}

// pluginJSON has both plugins print a result and an error in each version of CNI.
func pluginJSON(n *harness.Node) harness.Facts {
	const keys = `"dns": {"nameservers": ["10.0.0.1"], "domain": "local", "search": ["local"], "options": ["ndots:5"]},
		"ipam": {"ranges": [[{"subnet": "10.32.0.0/24"}], [{"subnet": "fd00::/120"}]], "resolvConf": "/run/resolv.conf",
		"routes": [{"dst": "10.9.0.0/16", "gw": "10.32.0.1", "mtu": 1300, "advmss": 1200, "priority": 5, "table": 7, "scope": 0}]}`
	f := harness.Facts{}
	n.Write("/run/resolv.conf", "nameserver 10.0.0.1\ndomain local\nsearch local\noptions ndots:5\n")
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		var offer struct{ SupportedVersions []string }
		text := n.Call("VERSION", harness.ConfOf(plugin), nil).OK().Stdout
		f.AddJSON(n.T, plugin+" VERSION", text.String())
		n.Must(json.Unmarshal(text.Bytes(), &offer))
		for _, version := range offer.SupportedVersions {
			c := harness.ConfOf(plugin, fmt.Sprintf(`"cniVersion": %q`, version), keys)
			f.AddJSON(n.T, plugin+" "+version+" ADD", n.Call("ADD", c, n.NewPod()).OK().Stdout.String())
			refused := n.Call("ADD", c, n.NewPod(), "CNI_ARGS=IP=10.32.0.1").Fails(0)
			f.AddJSON(n.T, fmt.Sprint(plugin, " ", version, " error ", refused.Code), refused.Stdout.String())
		}
	}
	return f
}

func TestThePluginsPrintEveryReleasedJSONKey(t *testing.T) {
	harness.WantSuperset(t, pluginJSON(newReleasedNode(t)), pluginJSON(harness.NewBlankNode(t)),
		"weave-net 1.1.0 ADD: .interfaces[].sandbox", "weave-ipam 1.1.0 ADD: .routes[].gw", "0.3.1 ADD: .ips[].version", ".msg")
}
