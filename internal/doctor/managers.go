package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"weave-cni/internal/hostexec"
	"weave-cni/internal/inventory"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// The network managers, as /proc names their processes. Their files of state stay behind when they stop.
const (
	networkd       = "systemd-network"
	networkManager = "NetworkManager"
)

const (
	// networkdTimeout bounds the wait for udev and systemd-networkd to deal with a new link.
	networkdTimeout  = 10 * time.Second
	networkdInterval = 20 * time.Millisecond
)

// readState reads a file of KEY=VALUE lines on the host. It is empty if there is none.
func readState(format string, args ...any) map[string]string {
	data, _ := os.ReadFile(hostexec.Dir() + fmt.Sprintf(format, args...))
	state := map[string]string{}
	for line := range strings.Lines(string(data)) {
		key, value, _ := strings.Cut(line, "=")
		state[strings.TrimSpace(key)] = strings.Trim(strings.TrimSpace(value), `"`)
	}
	return state
}

// networkdFile returns the file by which systemd-networkd configures a link, or "", and whether it has decided that yet.
func networkdFile(link netutil.Link) (path string, decided bool) {
	state := readState("/run/systemd/netif/links/%d", link.Index)
	if slices.Contains([]string{"configuring", "configured", "failed"}, state["ADMIN_STATE"]) {
		return state["NETWORK_FILE"], true
	}
	return "", state["ADMIN_STATE"] == "unmanaged"
}

// checkManagers finds a network manager that treats our links as the host's own, and so takes them off the bridge.
func (e *exam) checkManagers() (string, error) {
	links, err := e.Node.Links()
	veths := node.HostVethsAmong(links)
	var running []string
	if inventory.IsRunning(networkd, e.Node.ID()) {
		running = append(running, "systemd-networkd")
		ourLinks := e.ourLinks()
		for _, v := range veths {
			file, _ := networkdFile(v.Link)
			e.checkNetworkd(v.Link, file, ourLinks)
		}
		for _, link := range links {
			if e.Node.IsOwnBridge(link) || slices.Contains(node.Tunnels(), link.Name) {
				file, _ := networkdFile(link)
				e.checkNetworkd(link, file, ourLinks)
			}
		}
	}
	if inventory.IsRunning(networkManager, e.Node.ID()) {
		running = append(running, networkManager)
		for _, v := range veths {
			e.checkNetworkManager(v.Link)
		}
	}
	if len(running) == 0 {
		return "no systemd-networkd or NetworkManager is running", err
	}
	return strings.Join(running, ", "), err
}

// wasConnected tells a host veth whose ADD has finished from one that is down because its ADD is still running.
func wasConnected(link netutil.Link) bool {
	count, err := os.ReadFile("/sys/class/net/" + link.Name + "/carrier_up_count")
	return link.Up || (err == nil && strings.TrimSpace(string(count)) != "0")
}

// ourLinks returns patterns for the names of all our links.
func (e *exam) ourLinks() []string {
	patterns := []string{node.HostVethPrefix + "*", "weave-*"}
	if bridge, _ := e.Node.FindBridge(e.Network.Bridge); bridge.Index == 0 || e.Node.IsOwnBridge(bridge) {
		patterns = append(patterns, e.Network.Bridge)
	}
	return patterns
}

func (e *exam) writeAndReload(path, reload string, lines ...string) string {
	command := `printf '%s\n'`
	for _, line := range lines {
		command += " " + quote(line)
	}
	then := " && "
	if hostexec.Dir() != "" {
		then = "   # on the host; then in this pod: "
	}
	return command + " >" + path + " && " + reload + then + e.command("doctor --fix")
}

// checkNetworkd fails even while a host veth is on the bridge: networkd races each ADD, and takes them all when it restarts.
func (e *exam) checkNetworkd(link netutil.Link, file string, ourLinks []string) (takes bool) {
	if file == "" {
		return false
	}
	settings := readState("%s", file)
	keepsMaster := slices.Contains([]string{"yes", "true", "on", "1"}, strings.ToLower(settings["KeepMaster"]))
	takes = link.Kind == "veth" && !keepsMaster && settings["Bridge"] != e.Network.Bridge
	cause := "systemd-networkd manages our links, since " + file + " matches them"
	// The first file that matches wins, and this name sorts before 00-.
	remedy := e.writeAndReload("/etc/systemd/network/0-weave-cni.network", "networkctl reload",
		"[Match]", "Name="+strings.Join(ourLinks, " "), "[Link]", "Unmanaged=yes")
	if takes {
		e.fail(unreachable+", since their links are taken off the bridge", cause, remedy)
	} else {
		e.warn("pods may lose their network", cause, remedy)
	}
	return takes
}

// networkdTakes waits to see what systemd-networkd makes of a new pod, which it may cut off only after the pod's first packets.
func (e *exam) networkdTakes(pod *scratchPod) bool {
	inside, err := pod.Link("eth0")
	if err != nil || !inventory.IsRunning(networkd, e.Node.ID()) {
		return false
	}
	veth := netutil.Link{Index: inside.Peer, Kind: inside.Kind}
	for range networkdTimeout / networkdInterval {
		// The first answer counts: when a link leaves its bridge, networkd forgets it for a moment, and decides again.
		if file, decided := networkdFile(veth); decided {
			return e.checkNetworkd(veth, file, e.ourLinks())
		}
		time.Sleep(networkdInterval)
	}
	return false
}

// checkNetworkManager goes by the harm: NetworkManager also calls a link managed that it only watches.
func (e *exam) checkNetworkManager(veth netutil.Link) {
	state := readState("/run/NetworkManager/devices/%d", veth.Index)
	if state["managed"] != "true" || veth.Master != 0 || !wasConnected(veth) {
		return
	}
	cause := "NetworkManager manages pods' links, and has taken them off the bridge"
	if files := profilesFor(veth.Name, state["connection-uuid"]); len(files) > 0 {
		cause += "; it applies " + strings.Join(files, " or ") + " to them"
	}
	devices := "unmanaged-devices+=interface-name:" + strings.Join(e.ourLinks(), ";interface-name:")
	remedy := e.writeAndReload("/etc/NetworkManager/conf.d/weave-cni.conf", "nmcli general reload conf", "[keyfile]", devices)
	e.fail(unreachable, cause, remedy)
}

// profilesFor returns the file of a link's active profile. While the link still waits for DHCP the state names none,
// and then it returns the Ethernet profiles that are not tied to another link.
func profilesFor(link, uuid string) (files []string) {
	for _, root := range []string{"/etc", "/run", "/usr/lib"} {
		paths, _ := filepath.Glob(hostexec.Dir() + root + "/NetworkManager/system-connections/*")
		for _, path := range paths {
			path = strings.TrimPrefix(path, hostexec.Dir())
			p := readState("%s", path)
			fits := p["type"] == "ethernet" && p["mac-address"] == "" && (p["interface-name"] == "" || p["interface-name"] == link)
			if p["external"] != "true" && ((uuid == "" && fits) || (uuid != "" && p["uuid"] == uuid)) {
				files = append(files, path)
			}
		}
	}
	return files
}
