package harness

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { Main(m) }

func TestEachLeakToTheHostIsNamed(t *testing.T) {
	for want, change := range map[string]func(*surroundings){
		"process 1":   func(s *surroundings) { s.pidInProc = "4711" },
		"192.0.2.1":   func(s *surroundings) { s.addresses = []net.Addr{&net.IPAddr{IP: net.ParseIP("192.0.2.1")}} },
		"propagate":   func(s *surroundings) { s.mountinfo = "21 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw" },
		"cgroup name": func(s *surroundings) { s.cgroupNamespace = hostCgroupNamespace },
	} {
		s := surroundings{pidInProc: "1", mountinfo: "21 1 8:1 / / rw - ext4 /dev/sda1 rw", cgroupNamespace: "cgroup:[4026532000]"}
		Equal(t, "the leak of an isolated process", s.leak(), "")
		change(&s)
		Mentions(t, s.leak(), want)
	}
}

// The program starts itself again inside its own isolation, with WEAVE_ISOLATED still set, and only lists its tests.
func TestTheVariableAloneIsNotTrusted(t *testing.T) {
	const whole = "unshare --pid --fork --mount-proc"
	for wrapper, want := range map[string]string{
		"":                              "not process 1",
		"unshare --pid --fork":          "not process 1",
		"ip link set lo up; " + whole:   "network namespace is in use",
		whole + " --propagation shared": "mounts would propagate",
		whole:                           t.Name(),
	} {
		output, err := exec.Command("unshare", "--net", "sh", "-ec", wrapper+` "$0" -test.list .`, os.Args[0]).CombinedOutput()
		Mentions(t, string(output), want)
		Equal(t, "whether it starts under "+wrapper, err == nil, wrapper == whole)
	}
}

func TestANodeCanWriteNothingOfTheHosts(t *testing.T) {
	hostDir, err := os.MkdirTemp(filepath.Dir(Scratch), "weave-cni-host-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { onSwitch(func() { _ = os.RemoveAll(hostDir) }) })
	for name, newNode := range map[string]func(testing.TB) *Node{"bare": NewNode, "blank": NewBlankNode} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			output, _ := n.Try("touch %s/file", hostDir)
			Mentions(t, output, "Read-only file system")
			// This only asks, so it harms nothing even if the guard is broken.
			for _, path := range []string{"/", "/etc/passwd", "/usr/bin", "/tmp", "/dev", "/sys/kernel", "/proc/sys/kernel/panic"} {
				var stat unix.Statfs_t
				n.Must(unix.Statfs(path, &stat))
				Equal(t, "whether "+path+" is read-only", stat.Flags&unix.ST_RDONLY != 0, true)
			}
			n.Sh("touch /run/file /var/lib/file %s/file; echo 1 >/proc/sys/net/ipv4/ip_forward", t.TempDir())
		})
	}
}

func TestTheRootCgroupIsRefused(t *testing.T) {
	dir := t.TempDir()
	Equal(t, "whether a root is refused", checkBelowCgroupRoot(dir) != nil, true)
	if err := os.WriteFile(dir+"/cgroup.type", []byte("domain\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	Equal(t, "the error for a cgroup below the root", checkBelowCgroupRoot(dir), nil)
}

// A second scripts/isolate runs inside ours, so our cgroups play the host's.
func TestARunLeavesNoCgroupBehind(t *testing.T) {
	NeedRealRoot(t)
	const script = `mount -t cgroup2 cgroup2 "$0"; mkdir "$0/left-behind"; ls "$0"`
	list := func() string {
		output, err := exec.Command("find", "/sys/fs/cgroup", "-type", "d").CombinedOutput()
		Equal(t, "find's error", err, nil)
		return string(output)
	}
	before := list()
	output, err := exec.Command(filepath.Join(Checkout, "scripts/isolate"), "sh", "-ec", script, t.TempDir()).CombinedOutput()
	Mentions(t, string(output), "left-behind", "cgroup.type")
	Equal(t, "the run's error", err, nil)
	Equal(t, "the cgroups", list(), before)
}

// None of these is run.
func TestOnlyKnownRemediesAreHarmless(t *testing.T) {
	const known = "ip link delete flannel.1"
	for _, remedy := range []string{known, known + "; rm /run/flannel/subnet.env   # or reboot",
		known + " && " + PluginDir() + "/weave install"} {
		Equal(t, "whether it is harmless to "+remedy, isHarmless(remedy), true)
	}
	unknown := []string{
		"", "reboot", "/sbin/reboot", "systemctl reboot", "shutdown -r now", "apt-get install iptables", "modprobe br_netfilter",
		"sysctl -w net.ipv4.neigh.default.gc_thresh3=160", "rm /etc/passwd", "rm /run/../etc/passwd", "ip netns exec pod1 reboot",
		"iptables -I INPUT --modprobe reboot",
	}
	for _, remedy := range unknown {
		Equal(t, "whether it is harmless to "+remedy, isHarmless(remedy), false)
	}
	for _, form := range []string{"; X", " && X", " || X", " | X", " & X", "\nX", " # note\nX", " $(X)", " `X`"} {
		remedy := known + strings.Replace(form, "X", "reboot", 1)
		Equal(t, "whether it is harmless to "+remedy, isHarmless(remedy), false)
	}
}
