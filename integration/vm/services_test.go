//go:build e2e

package vm

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

// A common way to tell systemd-networkd to use DHCP on whatever Ethernet there is.
const (
	wiredFile    = "/etc/systemd/network/80-wired.network"
	wiredNetwork = "[Match]\nType=ether\n[Network]\nDHCP=yes\n"
)

// The steps share a guest, since starting its containers takes longer than most of them.
func TestTheHostsServicesStartAndReloadUnderRunningContainers(t *testing.T) {
	h := newBusyHost(t)
	h.step("systemd-networkd", h.networkd)
	h.step("nftables.service", h.nftables)
	h.step("ufw", h.ufw)
	h.step("NetworkManager", h.networkManager)
	h.step("firewalld", h.firewalld)
}

func (h busyHost) networkd(t *testing.T) {
	h.Sh("systemctl restart systemd-networkd; networkctl reload")
	h.wantTraffic()

	h.Write(wiredFile, wiredNetwork)
	h.Sh("networkctl reload")
	h.Eventually(`test -z "$(bridge link)"`)
	findings := h.diagnose(1, wiredFile)
	harness.Omits(t, fmt.Sprint(findings), "firewall")
	h.follow(findings[0])
	h.wantTraffic()
}

func (h busyHost) nftables(*testing.T) {
	h.Sh("systemctl start nftables") // Debian's file flushes every table, and then accepts everything
	h.wantBroken(toAHostPort)
	h.follow(h.diagnose(1, "has lost the rules for its host ports [8080/tcp]")[0])
	h.wantTraffic()

	h.Sh("sed -i '/hook forward/s/$/ policy drop;/' /etc/nftables.conf; systemctl reload nftables")
	output, _ := h.Try("%s doctor --fix --json", weave)
	h.wantBroken(betweenContainers)
	findings := harness.ToolRun{T: h.T, Stdout: output}.Findings()
	harness.Mentions(h.T, output, "restored the host ports", `"healthy": false`, "the chain forward of the nftables table inet filter")
	h.follow(findings[0])
	h.wantWhole()
	h.Sh("nft delete table inet filter")
}

func (h busyHost) ufw(*testing.T) {
	// This is ufw enable with fewer runs of iptables, each of which is slow here. It denies incoming and routed connections.
	h.Sh(`sed -i 's/^ENABLED=.*/ENABLED=yes/; s/^LOGLEVEL=.*/LOGLEVEL=off/' /etc/ufw/ufw.conf; sed -i 's/^IPV6=.*/IPV6=no/' /etc/default/ufw
		systemctl start ufw`)
	h.wantBroken(toTheNode)
	h.follow(h.diagnose(0, "ufw is on", "-P INPUT DROP")[0])
	h.Sh("systemctl restart ufw") // as ufw reload does
	h.wantWhole()
	h.Sh("systemctl stop ufw")
}

func (h busyHost) networkManager(*testing.T) {
	// By default it leaves veths alone, but a host can tell it to manage everything.
	h.Write("/etc/NetworkManager/conf.d/all.conf", "[device-all]\nmatch-device=*\nmanaged=1\n")
	h.Sh("systemctl start NetworkManager")
	h.Eventually("nmcli device | grep -q '^weave .*connected'")
	h.Sh("systemctl reload NetworkManager")
	h.wantTraffic()

	h.Sh(`nmcli connection add type ethernet con-name wired autoconnect no
		nmcli --wait 0 connection up wired ifname $(ls /sys/class/net/weave/brif | head -1)`)
	h.Eventually(`test $(bridge link | wc -l) = 1`)
	h.wantBroken(betweenContainers)
	h.follow(h.diagnose(1, "NetworkManager manages", "/etc/NetworkManager/system-connections/wired.nmconnection")[0])
	h.wantTraffic()
}

func (h busyHost) firewalld(*testing.T) {
	h.Sh("systemctl start firewalld; firewall-cmd --state")
	output, _ := h.Try("%s doctor --fix --json", weave)
	h.wantBroken(betweenContainers)
	harness.Mentions(h.T, output, `"healthy": false`, "firewalld is on", "to each other")
	h.follow(harness.ToolRun{T: h.T, Stdout: output}.Findings()[0])
	h.wantTraffic() // so the remedy has spared the host port

	h.Sh("firewall-cmd --reload")
	h.wantBroken(toAHostPort)
	h.follow(h.diagnose(1, "has lost the rules for its host ports")[0])
	h.wantTraffic()
}
