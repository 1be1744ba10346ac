package integration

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

const (
	dualStack = `"ipam": {"ranges": [[{"subnet": "10.32.0.0/12"}], [{"subnet": "fd00:32::/64"}]]}`
	// Five addresses for pods, .2 to .6.
	tinyRange = `"ipam": {"subnet": "10.32.0.0/29"}`
)

// A config is one plugin's entry, as a runtime passes it.
type config struct{ plugin, json string }

// conf is a configuration of weave-net with the given keys, of which later ones override earlier.
func conf(keys ...string) config { return confOf("weave-net", keys...) }

func confOf(plugin string, keys ...string) config {
	return config{plugin, fmt.Sprintf(`{"cniVersion": "1.1.0", "name": "weave", "type": %q}`, plugin)}.with(keys...)
}

func (c config) with(keys ...string) config {
	for _, key := range keys {
		if key != "" {
			c.json = strings.TrimSuffix(c.json, "}") + ", " + key + "}"
		}
	}
	return c
}

func (c config) after(added *outcome) config { return c.with(`"prevResult": ` + added.stdout.String()) }

// An outcome is a call to a plugin, and in the end what it printed.
type outcome struct {
	n              *node
	pod            *pod
	cmd            *exec.Cmd
	stdin          string
	streams        [3]*os.File
	stdout, stderr bytes.Buffer
	watchdog       *time.Timer
	started        time.Time
	took           time.Duration
	err            error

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

// prepare makes a call as a runtime would. With WEAVE_FAILPOINT among env, it is to the build that has them.
func (n *node) prepare(verb string, c config, p *pod, env ...string) *outcome {
	dir := n.programs
	if strings.Contains(strings.Join(env, " "), "WEAVE_FAILPOINT=") {
		dir = failpointDir()
	}
	n.enter()
	cmd := exec.Command(filepath.Join(dir, c.plugin)) // with no goroutine to watch it: start has a timer
	cmd.Env = append(slices.Clone(n.env), "CNI_COMMAND="+verb)
	if p != nil {
		cmd.Env = append(cmd.Env, "CNI_CONTAINERID="+p.id, "CNI_NETNS="+p.path(), "CNI_IFNAME=eth0")
	}
	cmd.Env = append(cmd.Env, env...)
	return &outcome{n: n, pod: p, cmd: cmd, stdin: c.json}
}

func (o *outcome) start() *outcome {
	// Files, not pipes: goroutines that copy would compete with the call that is being timed.
	o.streams = [...]*os.File{o.n.memoryFile(o.stdin), o.n.memoryFile(""), o.n.memoryFile("")}
	o.watchdog = time.AfterFunc(patience, func() { _ = o.cmd.Process.Kill() })
	o.cmd.Stdin, o.cmd.Stdout, o.cmd.Stderr, o.started = o.streams[0], o.streams[1], o.streams[2], time.Now()
	if err := o.cmd.Start(); err != nil {
		o.watchdog.Stop()
		o.n.t.Fatal(err)
	}
	return o
}

func (n *node) memoryFile(content string) *os.File {
	fd, err := unix.MemfdCreate("stream", unix.MFD_CLOEXEC)
	n.must(err)
	file := os.NewFile(uintptr(fd), "stream")
	_, err = file.WriteAt([]byte(content), 0)
	n.must(err)
	return file
}

func (o *outcome) wait() *outcome {
	o.err, o.took = o.cmd.Wait(), time.Since(o.started)
	o.n.t.Helper()
	for i, buffer := range []*bytes.Buffer{{}, &o.stdout, &o.stderr} {
		_, err := buffer.ReadFrom(io.NewSectionReader(o.streams[i], 0, math.MaxInt32))
		o.n.must(errors.Join(err, o.streams[i].Close()))
	}
	if !o.watchdog.Stop() {
		o.n.t.Fatalf("a call stalled: %s", o)
	}
	if o.stdout.Len() > 0 {
		if err := json.Unmarshal(o.stdout.Bytes(), o); err != nil {
			o.n.t.Fatalf("the output is not JSON (%v): %s", err, o)
		}
	}
	if o.err == nil && o.pod != nil && len(o.IPs) > 0 {
		o.pod.addrs = nil
		for _, ip := range o.IPs {
			o.pod.addrs = append(o.pod.addrs, ip.Address.Addr())
		}
	}
	return o
}

func (o *outcome) String() string {
	return fmt.Sprintf("%v %.300q: %v\n%s%s", o.cmd.Args, o.cmd.Env[2:], o.err, &o.stdout, &o.stderr)
}

func (o *outcome) ok() *outcome {
	o.n.t.Helper()
	if o.err != nil {
		o.n.t.Fatalf("a call failed: %s", o)
	}
	return o
}

// fails wants the CNI error code, unless that is 0, and the words in the message.
func (o *outcome) fails(code int, words ...string) *outcome {
	o.n.t.Helper()
	if o.err == nil || (code != 0 && o.Code != code) {
		o.n.t.Fatalf("want a failure with code %d: %s", code, o)
	}
	mentions(o.n.t, cmp.Or(o.Msg, o.stderr.String(), o.err.Error()), words...)
	return o
}

func (o *outcome) address() string { return o.IPs[0].Address.String() }

// port is the name of the host's link.
func (o *outcome) port() string { return o.Interfaces[1].Name }

func (n *node) call(verb string, c config, p *pod, env ...string) *outcome {
	n.t.Helper()
	return n.prepare(verb, c, p, env...).start().wait()
}

// attach makes a pod and adds it.
func (n *node) attach(c config, env ...string) *pod {
	n.t.Helper()
	p := n.newPod()
	n.call("ADD", c, p, env...).ok()
	return p
}

// attachAll does so for several.
func (n *node) attachAll(c config, count int) []*pod {
	n.t.Helper()
	pods := make([]*pod, count)
	for i := range pods {
		pods[i] = n.attach(c)
	}
	return pods
}

// conflist installs a chain, as the network "weave", for cnitool.
func (n *node) conflist(version string, plugins ...string) {
	n.write("/run/net.d/10-weave.conflist",
		fmt.Sprintf(`{"cniVersion": %q, "name": "weave", "plugins": [%s]}`, version, strings.Join(plugins, ", ")))
}

func (n *node) cnitool(verb string, p *pod, env ...string) *outcome {
	n.t.Helper()
	return n.cnitoolOn("weave", verb, p, env...)
}

func (n *node) cnitoolOn(network, verb string, p *pod, env ...string) *outcome {
	n.t.Helper()
	cmd := n.command(filepath.Join(pluginDir(), "cnitool"), verb, network, p.path())
	cmd.Env = append(append(cmd.Env, "NETCONFPATH=/run/net.d"), env...)
	return (&outcome{n: n, pod: p, cmd: cmd}).start().wait()
}

// validOnly is GC's list.
func validOnly(pods ...*pod) string {
	entries := make([]string, len(pods))
	for i, p := range pods {
		entries[i] = fmt.Sprintf(`{"containerID": %q, "ifname": "eth0"}`, p.id)
	}
	return `"cni.dev/valid-attachments": [` + strings.Join(entries, ", ") + "]"
}
