package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	binDir       = "/opt/cni/bin"
	confDir      = "/etc/cni/net.d"
	conflistPath = confDir + "/10-weave.conflist"
)

// newBlankNode also has an /opt and an /etc of its own, and its runtime, cnitool, looks in the usual places there.
func newBlankNode(t testing.TB) *node {
	n := newNode(t)
	// /etc is made of links to the host's, but for what a test may write.
	n.must(os.Mkdir("/run/host-etc", 0o755))
	n.must(unix.Mount("/etc", "/run/host-etc", "", unix.MS_BIND|unix.MS_REC, ""))
	entries, err := os.ReadDir("/etc")
	n.must(err)
	for _, dir := range []string{"/opt", "/etc"} {
		n.must(unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	}
	for _, entry := range entries {
		if name := entry.Name(); name != "cni" && name != "containerd" && name != "crio" {
			n.must(os.Symlink("/run/host-etc/"+name, "/etc/"+name))
		}
	}
	n.must(os.Symlink(confDir, "/run/net.d"))
	n.env = append(n.env, "CNI_PATH="+binDir)
	return n
}

func newInstalledNode(t testing.TB, flags ...string) *node {
	n := newBlankNode(t)
	n.weave(append([]string{"install"}, flags...)...).exits(0)
	return n
}

// start runs a pod through the installed configuration.
func (n *node) start(env ...string) *pod {
	n.t.Helper()
	p := n.newPod()
	n.cnitool("add", p, env...).ok()
	return p
}

// A run is one use of the operator's tool.
type run struct {
	t              testing.TB
	status         int
	stdout, stderr string
}

func (n *node) weave(args ...string) run {
	return n.runTool(filepath.Join(n.programs, "weave"), nil, args...)
}

func (n *node) runTool(program string, env []string, args ...string) run {
	n.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := n.command(program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, env...), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		n.t.Fatal(err)
	}
	return run{n.t, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (r run) exits(status int, words ...string) run {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("the exit status is %d, want %d:\n%s%s", r.status, status, r.stdout, r.stderr)
	}
	mentions(r.t, r.stdout+r.stderr, words...)
	return r
}

func (r run) decode(into any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), into); err != nil {
		r.t.Fatalf("%v in:\n%s", err, r.stdout)
	}
}

func TestEveryCommandExplainsItself(t *testing.T) {
	n := newBlankNode(t)
	for _, command := range []string{"install", "uninstall", "doctor", "status", "ps", "report", "version"} {
		n.weave("--help").exits(0, "  "+command+" ")
		n.weave(command, "--help").exits(0, "Examples:\n  weave "+command, "--bin-dir", "--json")
		n.weave("help", command).exits(0, "Usage: weave "+command)
		n.weave(command, "--nonsense").exits(2, "nonsense", "--help")
		n.weave(command, "extra").exits(2, `"extra"`)
	}
	n.weave().exits(2, "name a command")
	n.weave("launch").exits(2, `no command "launch"`)
	equal(t, "what they left", n.sh("find /opt /var/lib -mindepth 1"), "")
}

func TestStatusPsAndReportShowTheNode(t *testing.T) {
	n := newInstalledNode(t, "--range", "10.1.0.0/24,fd00::/120")
	n.weave("--local", "status").exits(0, "weave (absent)", "0 used, 253 free")
	equal(t, "no attachments", n.weave("ps", "--json").exits(0).stdout, "[]\n")
	web := n.newPod()
	added := n.call("ADD", conf(), web, "CNI_ARGS=K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web\x1b").ok()
	n.attach(confOf("weave-ipam"))
	n.call("ADD", conf(`"name": "other", "ipam": {"type": "host-local", "subnet": "10.2.0.0/24"}`), n.newPod(), "CNI_PATH="+pluginDir()).ok()
	before := n.snapshot()

	var version struct{ Version string }
	n.weave("version", "--json").exits(0).decode(&version)
	n.runTool(binDir+"/weave-plugin-"+version.Version, nil, "status", "--local").exits(0,
		"Version: "+version.Version, "Installed: "+version.Version, "Range: 10.1.0.0/24\n      Addresses: 2 used, 251 free", "Range: fd00::/120", "Bridge: weave (up)", "MTU: 1500")
	rows := strings.Split(n.weave("ps").exits(0).stdout, "\n")
	equal(t, "the first row", fmt.Sprint(strings.Fields(rows[1])),
		fmt.Sprintf("[%s shop/web? eth0 10.1.0.2,fd00::2 %s %s attached]", web.id, added.Interfaces[2].Mac, added.port()))
	mentions(t, rows[2], "10.1.0.3,fd00::3", "lent")
	mentions(t, rows[3], "10.2.0.2", "vethwepl", " 02:")

	var report struct {
		Status struct {
			MTU    int
			Ranges []struct{ Used, Free int }
		}
		Attachments []struct{ Pod string }
		Checks      []struct{ Status string }
	}
	n.weave("report").exits(0).decode(&report)
	equal(t, "the report", fmt.Sprint(report.Status, report.Attachments, report.Checks[0]), "{1500 [{2 251} {2 252}]} [{shop/web?} {} {}] {ok}")
	n.wantUnchanged(before)

	n.write(conflistPath, `{"name": "weave", "plugins": [{"type": "weave-net", "mtu": "x"}]}`)
	n.weave("status").exits(1, `mtu "x"`)
	n.weave("report").exits(0, `"errors": [`+"\n")
}
