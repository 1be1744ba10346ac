package integration

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// These tests run the released build and this one alike, and want all that the first offers from the second.

// facts are what a program written against a build could rely on, each in a line.
type facts map[string]bool

func (f facts) add(format string, args ...any) { f[fmt.Sprintf(format, args...)] = true }

// addJSON notes the path and the type of every value in a document.
func (f facts) addJSON(t testing.TB, source, text string) {
	t.Helper()
	var document any
	if err := json.Unmarshal([]byte(text), &document); err != nil {
		t.Fatalf("%s: %v in:\n%s", source, err, text)
	}
	f.addValue(source+": ", document)
}

func (f facts) addValue(path string, value any) {
	f.add("%s is there", path)
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, child := range value {
			f.addValue(path+"."+key, child)
		}
	case []any:
		f.add("%s is a list", path)
		for _, child := range value {
			f.addValue(path+"[]", child)
		}
	default:
		f.add("%s is a %T", path, value)
	}
}

// wantSuperset takes a sample of the released facts too, so that it cannot pass by finding none.
func wantSuperset(t testing.TB, released, current facts, sample ...string) {
	t.Helper()
	all := slices.Sorted(maps.Keys(released))
	mentions(t, strings.Join(all, "\n"), sample...)
	for _, fact := range all {
		if !current[fact] {
			t.Errorf("true of the release, but not of this build: %s", fact)
		}
	}
}

func newReleasedNode(t testing.TB) *node {
	n := newBlankNode(t)
	n.programs = releasedDir()
	return n
}

// matches returns the first group of each match.
func matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// releasedCommands reads the released tool's help, on a node that runs it.
func releasedCommands(n *node) []string {
	commands := matches(`(?m)^  (\w+) +[A-Z]`, n.weave("--help").exits(0).stdout)
	mentions(n.t, fmt.Sprint(commands), "install", "version")
	return commands
}

func TestTheGoAPIHasNoIncompatibleChange(t *testing.T) {
	apidiff := func(dir string, args ...string) string {
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), filepath.Join(checkout, ".tools/apidiff/apidiff"), args...)
		cmd.Dir, cmd.Stderr = dir, &stderr
		output, err := cmd.Output()
		if err != nil {
			t.Fatalf("%v: %v\n%s", cmd.Args, err, &stderr)
		}
		return string(output)
	}
	for _, name := range []string{"plugin", "ipam", "netutil"} {
		released := filepath.Join(t.TempDir(), name)
		apidiff(releasedTree(), "-w", released, "weave-cni/"+name)
		if changes := apidiff(checkout, "-incompatible", released, "weave-cni/"+name); changes != "" {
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
func tryCommandLine(n *node, f facts, args []string) int {
	n.enter()
	dirs := []string{"/opt/cni", "/opt/other", "/etc/cni", "/var/lib/weave"}
	for _, dir := range dirs {
		n.must(os.RemoveAll(dir))
	}
	n.write(confDir+"/20-flannel.conf", flannel)
	r := n.weave(args...)
	settings, _ := os.ReadFile("/var/lib/weave/node.json")
	f.add("weave %s: status %d, JSON %t, stores the range %t",
		args, r.status, json.Valid([]byte(r.stdout)), strings.Contains(string(settings), flagValues["CIDR"]))
	for _, dir := range dirs {
		n.must(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, missing error) error {
			if missing == nil && !strings.Contains(path, "weave-plugin-") { // that name has the version in it
				f.add("weave %s: leaves %s", args, path)
			}
			return nil
		}))
	}
	return r.status
}

func TestEveryReleasedFlagWorksInEverySpelling(t *testing.T) {
	const usageError = 2
	operands := map[string][]string{"explain": {"10.32.0.2", "10.32.0.3", "80"}}
	for _, command := range releasedCommands(newReleasedNode(t)) {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			released, current := newReleasedNode(t), newBlankNode(t)
			plain := append([]string{command}, operands[command]...)
			lines := [][]string{plain, {"help"}, {"help", command}, {"-h"}, {"-help"}, {command, "-h"}, {command, "-help"}, {command, "--help"}}
			for _, flag := range matches(`(?m)^  --([\w-]+(?: [A-Z]+)?) `, released.weave("help", command).exits(0).stdout) {
				for _, spelt := range spellings(t, flag) {
					lines = append(lines, slices.Concat(spelt, plain), slices.Concat(plain, spelt))
					if len(plain) > 1 {
						lines = append(lines, slices.Concat(plain[:2], spelt, plain[2:]))
					}
				}
			}
			want, got := facts{}, facts{}
			for _, line := range lines {
				if found := (facts{}); tryCommandLine(released, found, line) != usageError {
					maps.Copy(want, found)
					tryCommandLine(current, got, line)
				}
			}
			wantSuperset(t, want, got, "[--local "+command, " -json]", " -bin-dir=/opt/other]")
		})
	}
}

// toolJSON has every command print JSON, on a node that gives it something to put in each list.
func toolJSON(n *node, commands []string) facts {
	f := facts{}
	note := func(args ...string) {
		n.t.Helper()
		f.addJSON(n.t, fmt.Sprint("weave ", args), n.weave(append(args, "--json")...).stdout)
	}
	n.outside()
	n.write(confDir+"/20-flannel.conf", flannel)
	n.write("/opt/net.d/05-flannel.conf", flannel)
	n.runtime("containerd", "")
	note("install", "--conf-dir", "/opt/net.d") // warns
	note("uninstall", "--conf-dir", "/opt/net.d")
	note("install", "--range", "10.1.0.0/24,fd00::/120")
	n.start("CNI_ARGS=K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web")
	n.start().vanish() // a finding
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
	released := newReleasedNode(t)
	commands := releasedCommands(released)
	wantSuperset(t, toolJSON(released, commands), toolJSON(newBlankNode(t), commands),
		".checks[].findings[].remedy", ".runtimes[].binDirs[]", "[].hostLink", ".warnings[]", ".error is", ".fixed[]")
}

// pluginJSON has both plugins print a result and an error in each version of CNI.
func pluginJSON(n *node) facts {
	const keys = `"dns": {"nameservers": ["10.0.0.1"], "domain": "local", "search": ["local"], "options": ["ndots:5"]},
		"ipam": {"ranges": [[{"subnet": "10.32.0.0/24"}], [{"subnet": "fd00::/120"}]], "resolvConf": "/run/resolv.conf",
		"routes": [{"dst": "10.9.0.0/16", "gw": "10.32.0.1", "mtu": 1300, "advmss": 1200, "priority": 5, "table": 7, "scope": 0}]}`
	f := facts{}
	n.write("/run/resolv.conf", "nameserver 10.0.0.1\ndomain local\nsearch local\noptions ndots:5\n")
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		var offer struct{ SupportedVersions []string }
		text := n.call("VERSION", confOf(plugin), nil).ok().stdout
		f.addJSON(n.t, plugin+" VERSION", text.String())
		n.must(json.Unmarshal(text.Bytes(), &offer))
		for _, version := range offer.SupportedVersions {
			c := confOf(plugin, fmt.Sprintf(`"cniVersion": %q`, version), keys)
			f.addJSON(n.t, plugin+" "+version+" ADD", n.call("ADD", c, n.newPod()).ok().stdout.String())
			refused := n.call("ADD", c, n.newPod(), "CNI_ARGS=IP=10.32.0.1").fails(0)
			f.addJSON(n.t, fmt.Sprint(plugin, " ", version, " error ", refused.Code), refused.stdout.String())
		}
	}
	return f
}

func TestThePluginsPrintEveryReleasedJSONKey(t *testing.T) {
	wantSuperset(t, pluginJSON(newReleasedNode(t)), pluginJSON(newBlankNode(t)),
		"weave-net 1.1.0 ADD: .interfaces[].sandbox", "weave-ipam 1.1.0 ADD: .routes[].gw", "0.3.1 ADD: .ips[].version", ".msg")
}
