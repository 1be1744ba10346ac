// Command standin plays Weave Net or flannel for the tests of a move, on nodes named node1 to node3.
// It has their links, rules, ports and files, as seen on the real ones, and none of their code.
//
//	standin weave-net
//	standin flannel vxlan|host-gw
//
// With CNI_COMMAND set it is their plugin, by the name that it was called by.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	maxNodes   = 3
	pluginDir  = "/opt/cni/bin/"
	searchPath = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"
)

func main() {
	if err := run(); err != nil {
		_ = json.NewEncoder(os.Stdout).Encode(map[string]any{"cniVersion": "1.0.0", "code": 999, "msg": err.Error()})
		os.Exit(1)
	}
}

func run() error {
	switch command, name := os.Getenv("CNI_COMMAND"), filepath.Base(os.Args[0]); {
	case command == "VERSION":
		_, err := fmt.Println(`{"cniVersion": "1.0.0", "supportedVersions": ["0.3.0", "0.3.1", "0.4.0", "1.0.0"]}`)
		return err
	case command != "" && name == "flannel":
		return flannelPlugin(command)
	case command != "":
		return weaveNetPlugin(command)
	}
	var self int
	if _, err := fmt.Sscanf(os.Getenv("HOSTNAME"), "node%d", &self); err != nil || len(os.Args) < 2 {
		return errors.New("usage: HOSTNAME=nodeN standin weave-net, or standin flannel BACKEND")
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	start := startWeaveNet
	if os.Args[1] == "flannel" {
		start = startFlannel
	}
	if err := start(self); err != nil {
		return err
	}
	<-stop
	return nil
}

func nodeAddr(index int) string { return fmt.Sprint("172.30.0.", index) }

func peersOf(self int) (peers []int) {
	for i := 1; i <= maxNodes; i++ {
		if i != self {
			peers = append(peers, i)
		}
	}
	return peers
}

func sh(format string, args ...any) (string, error) {
	cmd := exec.Command("/bin/sh", "-ec", fmt.Sprintf(format, args...))
	cmd.Env = []string{searchPath}
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", cmd.Args[2], err, output)
	}
	return strings.TrimSpace(string(output)), err
}

// install puts this program among the plugins, with the reference ones that lie beside it.
func install(name string, references ...string) error {
	self, err := os.Executable()
	if err == nil {
		_, err = sh(`mkdir -p %[1]s /etc/cni/net.d; cp %[2]s %[1]s.new; mv %[1]s.new %[1]s%[3]s
			for p in %[4]s; do test -e %[1]s$p || cp %[5]s/$p %[1]s; done`,
			pluginDir, self, name, strings.Join(references, " "), filepath.Dir(self))
	}
	return err
}
