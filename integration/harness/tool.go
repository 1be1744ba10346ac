package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// Where weave install writes by default.
const (
	BinDir       = "/opt/cni/bin"
	ConfDir      = "/etc/cni/net.d"
	ConflistPath = ConfDir + "/10-weave.conflist"
)

// NewBlankNode also has an /opt and an /etc of its own, and its runtime, cnitool, looks in the usual places there.
func NewBlankNode(t testing.TB) *Node {
	n := NewNode(t)
	// /etc is made of links to the host's, which is read-only, but for what a test may write.
	n.Must(os.Mkdir("/run/host-etc", 0o755))
	n.Must(unix.Mount("/etc", "/run/host-etc", "", unix.MS_BIND|unix.MS_REC, ""))
	entries, err := os.ReadDir("/etc")
	n.Must(err)
	for _, dir := range []string{"/opt", "/etc"} {
		n.Must(unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	}
	for _, entry := range entries {
		if name := entry.Name(); name != "cni" && name != "containerd" && name != "crio" {
			n.Must(os.Symlink("/run/host-etc/"+name, "/etc/"+name))
		}
	}
	n.Must(os.Symlink(ConfDir, "/run/net.d"))
	n.Env = append(n.Env, "CNI_PATH="+BinDir)
	return n
}

// NewInstalledNode is a blank node after weave install with these flags.
func NewInstalledNode(t testing.TB, flags ...string) *Node {
	n := NewBlankNode(t)
	n.Weave(append([]string{"install"}, flags...)...).Exits(0)
	return n
}

// StartPod runs a pod through the installed configuration.
func (n *Node) StartPod(env ...string) *Pod {
	n.T.Helper()
	p := n.NewPod()
	n.CNITool("add", p, env...).OK()
	return p
}

// A ToolRun is one use of the operator's tool.
type ToolRun struct {
	T              testing.TB
	Status         int
	Stdout, Stderr string
}

// Weave runs the operator's tool from the node's Programs.
func (n *Node) Weave(args ...string) ToolRun {
	return n.RunTool(filepath.Join(n.Programs, "weave"), nil, args...)
}

// RunTool runs any copy of the tool, with more variables.
func (n *Node) RunTool(program string, env []string, args ...string) ToolRun {
	n.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd := n.Command(program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, env...), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		n.T.Fatal(err)
	}
	return ToolRun{n.T, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// Exits fails the test unless the tool exited with the status and printed the words.
func (r ToolRun) Exits(status int, words ...string) ToolRun {
	r.T.Helper()
	if r.Status != status {
		r.T.Fatalf("the exit status is %d, want %d:\n%s%s", r.Status, status, r.Stdout, r.Stderr)
	}
	Mentions(r.T, r.Stdout+r.Stderr, words...)
	return r
}

// Decode reads the tool's output as JSON.
func (r ToolRun) Decode(into any) {
	r.T.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), into); err != nil {
		r.T.Fatalf("%v in:\n%s", err, r.Stdout)
	}
}

// A Finding is one fault that the doctor has found.
type Finding struct{ Severity, Symptom, Cause, Remedy string }

// Diagnose runs the doctor, which must exit with the status, and returns its findings.
func (n *Node) Diagnose(status int) []Finding {
	n.T.Helper()
	return n.Weave("doctor", "--json").Exits(status).Findings()
}

// Findings reads the output of doctor --json.
func (r ToolRun) Findings() (findings []Finding) {
	r.T.Helper()
	var diagnosis struct {
		Checks []struct{ Findings []Finding }
	}
	r.Decode(&diagnosis)
	for _, check := range diagnosis.Checks {
		findings = append(findings, check.Findings...)
	}
	return findings
}

// WantHealthy fails the test if the doctor finds anything.
func (n *Node) WantHealthy() {
	n.T.Helper()
	if findings := n.Diagnose(0); len(findings) > 0 {
		n.T.Fatalf("a healthy node has findings: %+v", findings)
	}
}

// StartRuntime starts a stand-in with a runtime's name and arguments, in a mount namespace that setUp prepares.
func (n *Node) StartRuntime(name, setUp string, args ...string) {
	n.WriteScript("/opt/runtimes/"+name, setUp+"\necho ready; read -r _")
	cmd := n.Command("/opt/runtimes/"+name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	_, err := cmd.StdinPipe()
	n.Must(err)
	stdout, err := cmd.StdoutPipe()
	n.Must(err)
	n.Must(cmd.Start())
	n.T.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	_, err = stdout.Read(make([]byte, 1))
	n.Must(err)
}

// EditConflist returns a script that replaces text in the installed conflist.
func EditConflist(from, to string) string {
	return fmt.Sprintf(`sed -i 's|%s|%s|' %s`, from, to, ConflistPath)
}

// WithKeys returns a script that adds keys to weave-net's entry in the installed conflist.
func WithKeys(keys string) string { return EditConflist(`"weave-net"`, `"weave-net", `+keys) }

// Flannel is another network's configuration.
const Flannel = `{"cniVersion": "0.3.1", "name": "cbr0", "type": "flannel"}`

// Files describes all that install may touch.
func (n *Node) Files() string {
	return n.Sh(`find /opt /etc/cni /var/lib/weave /run/weave ! -type d -printf '%%p %%m %%l ' -exec cksum {} ';' 2>/dev/null | sort`)
}

// StartAndStopAPod checks that a pod starts, is reached and is deleted through the installed configuration.
func (n *Node) StartAndStopAPod() {
	n.T.Helper()
	p := n.StartPod()
	n.Self().ReachPod(p)
	n.CNITool("del", p).OK()
}

// OldPortmap installs one that speaks only the given versions.
func (n *Node) OldPortmap(versions string) {
	n.Sh("rm -f %s/portmap", BinDir)
	n.WriteScript(BinDir+"/portmap", fmt.Sprintf(`[ $CNI_COMMAND != VERSION ] || exec echo '{"supportedVersions": [%[1]s]}'
		config=$(cat); for v in $(echo '%[1]s' | tr , ' '); do
			case $config in *'"cniVersion":'$v*) echo "$config" | %[2]s/portmap; exit;; esac
		done; exit 1`, versions, PluginDir()))
}

// NextRelease returns a directory with the build that has failpoints, beside a loopback and a portmap that no other directory has.
func (n *Node) NextRelease(name string) string {
	dir := "/run/releases/" + name
	n.Sh("mkdir -p %[1]s; cd %[1]s; cp %[2]s/weave %[2]s/loopback %[2]s/portmap .; pwd | tee -a loopback portmap", dir, FailpointDir())
	return dir
}
