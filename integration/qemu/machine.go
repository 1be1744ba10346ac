// Package qemu runs the disk that integration/vm/build-disk builds, and commands in it. Tests use it through harness.Guest.
package qemu

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// These only tell a hang from progress, on a busy host.
const (
	answerTimeout = 2 * time.Minute
	bootTimeout   = 10 * time.Minute
)

// Tap is the other end of the guest's eth0. It appears in the network namespace of the thread that starts the machine.
const Tap = "guest"

// OutputPort is the guest's way to Config.Output. One process at a time can open it.
const OutputPort = "/dev/virtio-ports/output"

// Config describes a machine.
type Config struct {
	Disk   string  // the directory that "build-disk --find" prints
	Dir    string  // an empty directory for the machine's own files
	Shares []Share // mounted in this order, after each boot
	CPUs   int
	Output io.Writer
}

// A Share is a directory of the host's, which the guest can read at MountPoint.
type Share struct{ Source, MountPoint string }

// A Machine is a running guest. What it writes to its disks is lost when it stops.
type Machine struct {
	config         Config
	process        *exec.Cmd
	monitor, agent *channel
}

// Start returns a machine that has just booted. Only the first one really boots; the others resume its snapshot.
func Start(config Config) (*Machine, error) {
	m := &Machine{config: config}
	err := m.resume()
	if err == nil {
		err = m.mountShares()
	}
	if err != nil {
		m.Stop()
		return nil, fmt.Errorf("start the guest: %w\n%s", err, m.Console())
	}
	return m, nil
}

// hardware is the part of QEMU's command line that a snapshot depends on.
func (c Config) hardware() []string {
	// An old processor, since vector instructions are slow to emulate.
	processor := "-accel tcg -cpu Nehalem"
	if os.Getenv("WEAVE_VM_KVM") == "1" {
		processor = "-accel kvm -cpu host"
	}
	args := strings.Fields(fmt.Sprint(processor, " -smp ", c.CPUs) + ` -m 4G -nodefaults -display none -device virtio-rng-pci
		-device virtio-net-pci,netdev=tap,romfile= -device virtio-serial
		-device virtserialport,chardev=agent,name=org.qemu.guest_agent.0 -device virtserialport,chardev=output,name=output`)
	for i := range c.Shares {
		args = append(args, "-device", fmt.Sprintf("virtio-9p-pci,fsdev=share%d,mount_tag=share%[1]d", i))
	}
	return append(args, "-kernel", c.Disk+"/kernel", "-initrd", c.Disk+"/initrd",
		"-append", "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off cryptomgr.notests no_timer_check")
}

// connections is the rest of the command line, with paths relative to Dir.
func (c Config) connections() []string {
	args := strings.Fields(`-drive file=disk.qcow2,if=virtio,cache=unsafe -serial file:console -qmp unix:monitor,server=on,wait=off
		-chardev socket,id=agent,path=agent,server=on,wait=off -chardev file,id=output,path=/dev/stdout,append=on
		-netdev tap,id=tap,script=no,downscript=no,ifname=` + Tap)
	escape := strings.NewReplacer(",", ",,").Replace
	for i, share := range c.Shares {
		args = append(args, "-fsdev",
			fmt.Sprintf("local,id=share%d,security_model=none,readonly=on,multidevs=remap,path=%s", i, escape(share.Source)))
	}
	return args
}

func (m *Machine) makeOverlay(name, base, format string) error {
	cmd := exec.Command("qemu-img", "create", "-q", "-f", "qcow2", "-F", format, "-b", base, m.path(name))
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, output)
	}
	return nil
}

// launch starts QEMU on a new overlay of the base image.
func (m *Machine) launch(base, format string, more ...string) error {
	if err := m.makeOverlay("disk.qcow2", base, format); err != nil {
		return err
	}
	log, err := os.Create(m.path("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	process := exec.Command("qemu-system-x86_64", slices.Concat(m.config.hardware(), m.config.connections(), more)...)
	process.Dir, process.Stdout, process.Stderr = m.config.Dir, m.config.Output, log
	if err := process.Start(); err != nil {
		return err
	}
	m.process = process
	if m.monitor, err = m.connect("monitor"); err != nil {
		return err
	}
	if m.agent, err = m.connect("agent"); err != nil {
		return err
	}
	return m.monitor.call(answerTimeout, "qmp_capabilities", nil, nil)
}

func (m *Machine) path(name string) string { return filepath.Join(m.config.Dir, name) }

func (m *Machine) connect(socket string) (*channel, error) {
	var conn net.Conn
	if err := retry(answerTimeout, func() (err error) {
		conn, err = net.Dial("unix", m.path(socket))
		return err
	}); err != nil {
		return nil, err
	}
	return newChannel(conn), nil
}

func retry(timeout time.Duration, try func() error) error {
	for deadline := time.Now().Add(timeout); ; time.Sleep(50 * time.Millisecond) {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (m *Machine) boot() error {
	if err := m.launch(m.config.Disk+"/disk", "raw"); err != nil {
		return err
	}
	return m.awaitBoot()
}

func (m *Machine) awaitBoot() error {
	if err := retry(bootTimeout, func() error { return m.agent.call(2*time.Second, "guest-ping", nil, nil) }); err != nil {
		return err
	}
	// The status says whether a unit has failed, which is for a test to judge.
	_, err := m.Run("systemctl is-system-running --wait || true", bootTimeout)
	return err
}

func (m *Machine) mountShares() error {
	var script strings.Builder
	for i, share := range m.config.Shares {
		fmt.Fprintf(&script, "mkdir -p %s; mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 share%d %[1]s\n",
			Quote(share.MountPoint), i)
	}
	if output, err := m.Run(script.String(), answerTimeout); err != nil {
		return fmt.Errorf("mount the shares: %w: %s", err, output)
	}
	return nil
}

// AddDrive plugs in an overlay of a raw image, as /dev/vdb.
func (m *Machine) AddDrive(image string) error {
	if err := m.makeOverlay("drive.qcow2", image, "raw"); err != nil {
		return err
	}
	drive := arguments{
		"node-name": "drive", "driver": "qcow2", "cache": arguments{"no-flush": true},
		"file": arguments{"driver": "file", "filename": "drive.qcow2"},
	}
	if err := m.monitor.call(answerTimeout, "blockdev-add", drive, nil); err != nil {
		return err
	}
	if err := m.monitor.call(answerTimeout, "device_add", arguments{"driver": "virtio-blk-pci", "drive": "drive"}, nil); err != nil {
		return err
	}
	_, err := m.Run("udevadm wait /dev/vdb", answerTimeout)
	return err
}

// Quote makes the text one word for the shell.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// Reboot has systemd shut the guest down and reset it, and waits until it has booted again.
func (m *Machine) Reboot() error {
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before, err := m.Run(bootID, answerTimeout)
	if err != nil {
		return err
	}
	if _, err := m.spawn("systemctl reboot"); err != nil {
		return err
	}
	if err := m.monitor.awaitEvent(bootTimeout, "RESET"); err != nil {
		return err
	}
	if err := m.awaitBoot(); err != nil {
		return err
	}
	if after, err := m.Run(bootID, answerTimeout); err != nil || after == before {
		return errors.Join(errors.New("the guest has no new boot id"), err)
	}
	return m.mountShares()
}

// Console returns what QEMU and the guest's kernel have printed.
func (m *Machine) Console() string {
	log, _ := os.ReadFile(m.path("log"))
	console, _ := os.ReadFile(m.path("console"))
	return string(log) + string(console)
}

// Stop cuts the power.
func (m *Machine) Stop() {
	if m.process != nil {
		_, _ = m.process.Process.Kill(), m.process.Wait()
	}
	for _, c := range []*channel{m.monitor, m.agent} {
		if c != nil {
			_ = c.conn.Close()
		}
	}
	m.process, m.monitor, m.agent = nil, nil, nil
}
