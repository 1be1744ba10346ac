package harness

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Ranges, as keys for Conf. TinyRange has five addresses for pods, .2 to .6.
const (
	DualStack = `"ipam": {"ranges": [[{"subnet": "10.32.0.0/12"}], [{"subnet": "fd00:32::/64"}]]}`
	TinyRange = `"ipam": {"subnet": "10.32.0.0/29"}`
)

// A Config is one plugin's entry, as a runtime passes it.
type Config struct{ Plugin, JSON string }

// Conf is a configuration of weave-net with the given keys, of which later ones override earlier.
func Conf(keys ...string) Config { return ConfOf("weave-net", keys...) }

// ConfOf is Conf for any plugin.
func ConfOf(plugin string, keys ...string) Config {
	return Config{plugin, fmt.Sprintf(`{"cniVersion": "1.1.0", "name": "weave", "type": %q}`, plugin)}.With(keys...)
}

// With adds keys, each written as `"key": value`.
func (c Config) With(keys ...string) Config {
	for _, key := range keys {
		if key != "" {
			c.JSON = strings.TrimSuffix(c.JSON, "}") + ", " + key + "}"
		}
	}
	return c
}

// After adds an ADD's result as prevResult.
func (c Config) After(added *Call) Config { return c.With(`"prevResult": ` + added.Stdout.String()) }

// An Call is a call to a plugin, and in the end what it printed.
type Call struct {
	node           *Node
	pod            *Pod
	Cmd            *exec.Cmd
	stdin          string
	streams        [3]*os.File
	Stdout, Stderr bytes.Buffer
	watchdog       *time.Timer
	started        time.Time
	Took           time.Duration
	Err            error

	CNIVersion string
	Code       int
	Msg        string
	Interfaces []struct {
		Name, Mac, Sandbox string
		MTU                int
	}
	IPs []struct {
		Address   netip.Prefix
		Gateway   string
		Interface *int
	}
	Routes []struct{ Dst, GW string }
	DNS    struct{ Nameservers, Search []string }
}

// Prepare makes a call as a runtime would. With WEAVE_FAILPOINT among env, it is to the build that has them.
func (n *Node) Prepare(verb string, c Config, p *Pod, env ...string) *Call {
	dir := n.Programs
	if strings.Contains(strings.Join(env, " "), "WEAVE_FAILPOINT=") {
		dir = FailpointDir()
	}
	n.Enter()
	cmd := exec.Command(filepath.Join(dir, c.Plugin)) // with no goroutine to watch it: Start has a timer
	cmd.Env = append(slices.Clone(n.Env), "CNI_COMMAND="+verb)
	if p != nil {
		cmd.Env = append(cmd.Env, "CNI_CONTAINERID="+p.ID, "CNI_NETNS="+p.Path(), "CNI_IFNAME=eth0")
	}
	cmd.Env = append(cmd.Env, env...)
	return &Call{node: n, pod: p, Cmd: cmd, stdin: c.JSON}
}

// Start starts the plugin, which is killed if it runs past Timeout.
func (o *Call) Start() *Call {
	// Files, not pipes: goroutines that copy would compete with the call that is being timed.
	o.streams = [...]*os.File{o.node.memoryFile(o.stdin), o.node.memoryFile(""), o.node.memoryFile("")}
	o.watchdog = time.AfterFunc(Timeout, func() { _ = o.Cmd.Process.Kill() })
	o.Cmd.Stdin, o.Cmd.Stdout, o.Cmd.Stderr, o.started = o.streams[0], o.streams[1], o.streams[2], time.Now()
	if err := o.Cmd.Start(); err != nil {
		o.watchdog.Stop()
		o.node.T.Fatal(err)
	}
	return o
}

func (n *Node) memoryFile(content string) *os.File {
	fd, err := unix.MemfdCreate("stream", unix.MFD_CLOEXEC)
	n.Must(err)
	file := os.NewFile(uintptr(fd), "stream")
	_, err = file.WriteAt([]byte(content), 0)
	n.Must(err)
	return file
}

// Wait waits for the plugin to exit and decodes its output. A successful ADD sets the pod's Addrs.
func (o *Call) Wait() *Call {
	o.Err, o.Took = o.Cmd.Wait(), time.Since(o.started)
	o.node.T.Helper()
	for i, buffer := range []*bytes.Buffer{{}, &o.Stdout, &o.Stderr} {
		_, err := buffer.ReadFrom(io.NewSectionReader(o.streams[i], 0, math.MaxInt32))
		o.node.Must(errors.Join(err, o.streams[i].Close()))
	}
	if !o.watchdog.Stop() {
		o.node.T.Fatalf("a call stalled: %s", o)
	}
	if o.Stdout.Len() > 0 {
		if err := json.Unmarshal(o.Stdout.Bytes(), o); err != nil {
			o.node.T.Fatalf("the output is not JSON (%v): %s", err, o)
		}
	}
	if o.Err == nil && o.pod != nil && len(o.IPs) > 0 {
		o.pod.Addrs = nil
		for _, ip := range o.IPs {
			o.pod.Addrs = append(o.pod.Addrs, ip.Address.Addr())
		}
	}
	return o
}

func (o *Call) String() string {
	return fmt.Sprintf("%v %.300q: %v\n%s%s", o.Cmd.Args, o.Cmd.Env[2:], o.Err, &o.Stdout, &o.Stderr)
}

// OK fails the test unless the call succeeded.
func (o *Call) OK() *Call {
	o.node.T.Helper()
	if o.Err != nil {
		o.node.T.Fatalf("a call failed: %s", o)
	}
	return o
}

// Fails wants the CNI error code, unless that is 0, and the words in the message.
func (o *Call) Fails(code int, words ...string) *Call {
	o.node.T.Helper()
	if o.Err == nil || (code != 0 && o.Code != code) {
		o.node.T.Fatalf("want a failure with code %d: %s", code, o)
	}
	Mentions(o.node.T, cmp.Or(o.Msg, o.Stderr.String(), o.Err.Error()), words...)
	return o
}

// Address is the first address in the result, with its prefix length.
func (o *Call) Address() string { return o.IPs[0].Address.String() }

// HostVeth is the name of the host's link.
func (o *Call) HostVeth() string { return o.Interfaces[1].Name }

// Call runs a plugin as a runtime would, and waits for it.
func (n *Node) Call(verb string, c Config, p *Pod, env ...string) *Call {
	n.T.Helper()
	return n.Prepare(verb, c, p, env...).Start().Wait()
}

// Attach makes a pod and adds it.
func (n *Node) Attach(c Config, env ...string) *Pod {
	n.T.Helper()
	p := n.NewPod()
	n.Call("ADD", c, p, env...).OK()
	return p
}

// AttachAll attaches several pods.
func (n *Node) AttachAll(c Config, count int) []*Pod {
	n.T.Helper()
	pods := make([]*Pod, count)
	for i := range pods {
		pods[i] = n.Attach(c)
	}
	return pods
}

// WriteConflist installs a chain, as the network "weave", for cnitool.
func (n *Node) WriteConflist(version string, plugins ...string) {
	n.Write("/run/net.d/10-weave.conflist",
		fmt.Sprintf(`{"cniVersion": %q, "name": "weave", "plugins": [%s]}`, version, strings.Join(plugins, ", ")))
}

// CNITool runs cnitool on the network "weave".
func (n *Node) CNITool(verb string, p *Pod, env ...string) *Call {
	n.T.Helper()
	return n.CNIToolOn("weave", verb, p, env...)
}

// CNIToolOn runs cnitool on the named network.
func (n *Node) CNIToolOn(network, verb string, p *Pod, env ...string) *Call {
	n.T.Helper()
	cmd := n.Command(filepath.Join(PluginDir(), "cnitool"), verb, network, p.Path())
	cmd.Env = append(append(cmd.Env, "NETCONFPATH=/run/net.d"), env...)
	return (&Call{node: n, pod: p, Cmd: cmd}).Start().Wait()
}

// ValidOnly is GC's list.
func ValidOnly(pods ...*Pod) string {
	entries := make([]string, len(pods))
	for i, p := range pods {
		entries[i] = fmt.Sprintf(`{"containerID": %q, "ifname": "eth0"}`, p.ID)
	}
	return `"cni.dev/valid-attachments": [` + strings.Join(entries, ", ") + "]"
}
