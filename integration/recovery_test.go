package integration

import (
	"fmt"
	"net/netip"
	"testing"
)

// wantDistinct goes by the addresses that the pods really hold.
func (n *node) wantDistinct(pods []*pod) {
	n.t.Helper()
	holders := map[netip.Addr]*pod{}
	for _, p := range pods {
		for _, addr := range p.held() {
			if other := holders[addr]; other != nil {
				n.t.Fatalf("%s and %s both hold %s", other.name, p.name, addr)
			}
			holders[addr] = p
		}
	}
}

// fill attaches exactly room more pods, beside the live ones, before the range is full.
func (n *node) fill(c config, room int, live ...*pod) []*pod {
	n.t.Helper()
	pods := n.attachAll(c, room)
	n.call("ADD", c, n.newPod()).fails(11, "no free address")
	n.wantDistinct(append(live, pods...))
	return pods
}

func TestARebootFreesTheWholeRange(t *testing.T) {
	disk := t.TempDir()
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		c := confOf(plugin, fmt.Sprintf(`"ipam": {"subnet": "10.32.0.0/28", "dataDir": "%s/%s"}`, disk, plugin))
		old := newNode(t).fill(c, 13)

		n := newNode(t)
		n.stores = []string{disk + "/" + plugin}
		n.pods.Store(100)
		n.sh("cat /proc/sys/kernel/random/uuid >/run/boot_id; mount --bind /run/boot_id /proc/sys/kernel/random/boot_id")
		live := n.fill(c, 13)
		for _, p := range old {
			n.call("DEL", c, p, "CNI_NETNS=").ok()
		}
		n.fill(c, 0, live...)
		equal(t, "the boots on disk", n.sh("ls %s", n.stores[0]), n.sh("echo boot-$(cat /run/boot_id)"))
	}
}

func TestAddressesComeBackWithoutDEL(t *testing.T) {
	n, c := newNode(t), conf(tinyRange)
	pods := n.attachAll(c, 5)
	pods[1].destroy()
	n.call("STATUS", c, nil).ok()
	pods[1] = n.attach(c)
	pods[2].destroy()
	pods[3].destroy()
	n.fill(c, 2, pods[0], pods[1], pods[4])
}

func TestAContainerCanComeBackUnderItsOldID(t *testing.T) {
	n := newNode(t)
	p := n.attach(conf())
	for range 5 {
		p.unmount()
		p.create()
		n.call("ADD", conf(), p).ok()
		n.wantAttached(1, 1)
	}
}

func TestLostStateCausesNoDuplicate(t *testing.T) {
	const (
		all     = "find /run/weave -type f"
		maps    = all + " -path '*/maps/*'"
		records = all + " -path '*/leases/*'"
		// Past a map's header, so that it still looks whole.
		overwrite = " -exec dd of={} bs=32 seek=1 count=16960 conv=notrunc status=none if="
	)
	for name, damage := range map[string]string{
		"all deleted":        "rm -r /run/weave",
		"maps deleted":       maps + " -delete",
		"records deleted":    records + " -delete",
		"all emptied":        all + " -exec truncate -s 0 {} +",
		"all cut short":      all + " -exec truncate -s 50 {} +",
		"all overwritten":    all + " -exec shred -x -n 1 {} +",
		"maps zeroed":        maps + overwrite + "/dev/zero ';'",
		"maps filled":        "tr '\\0' '\\377' </dev/zero | head -c 600000 >/run/ones; " + maps + overwrite + "/run/ones ';'",
		"maps rolled back":   "cp -r /run/early/. $(echo /run/weave/*/maps)",
		"directories broken": "for d in /run/weave/*/*/*; do rm -r $d; echo junk >$d; done",
	} {
		for _, first := range []string{"ADD", "CHECK", "DEL"} {
			t.Run(name+", then "+first, func(t *testing.T) {
				n, c := newNode(t), conf(`"ipam": {"ranges": [[{"subnet": "10.32.0.0/29"}], [{"subnet": "fd00::/125"}]]}`)
				leaving, staying := n.attach(c), n.newPod()
				n.sh("cp -r /run/weave/*/maps /run/early")
				added := n.call("ADD", c, staying).ok()
				n.sh("%s", damage)
				live := []*pod{staying}
				switch first {
				case "ADD":
					live = append(live, n.attach(c))
					n.wantDistinct(append(live, leaving))
				case "CHECK":
					n.call("CHECK", c.after(added), staying).ok()
				}
				n.call("DEL", c, leaving).ok()
				n.fill(c, 5-len(live), live...)
				n.call("CHECK", c.after(added), staying).ok()
				n.call("DEL", c, staying).ok()
				n.wantAttached(4, 4)
			})
		}
	}
}

func TestWeaveIPAMAvoidsLivePodsAfterALoss(t *testing.T) {
	n := newNode(t)
	n.attach(conf())
	n.sh("rm -r %s", dataDir)
	equal(t, "the address", n.call("ADD", confOf("weave-ipam"), n.newPod()).ok().address(), "10.32.0.3/12")
}

func TestAGatewayCannotTakeALivePodsAddressAfterALoss(t *testing.T) {
	n := newNode(t)
	p := n.attach(conf())
	n.sh("rm -r %s", dataDir)
	n.call("ADD", conf(`"ipam": {"gateway": "10.32.0.2"}`), n.newPod()).fails(100, "the gateway 10.32.0.2", p.id)
}

func TestAKilledADDsRecordCannotClaimAnAddressAfterALoss(t *testing.T) {
	for i := range 8 { // whichever record is read first
		n, c := newNode(t), confOf([]string{"weave-ipam", "weave-net"}[i%2], `"ipam": {"subnet": "10.32.0.0/30"}`)
		n.pods.Store(int64(10 * i))
		n.call("STATUS", c, nil).ok()
		killed := n.newPod()
		n.call("ADD", c, killed, "WEAVE_FAILPOINT=kill:owner.swap").fails(0)
		n.attach(c)
		n.sh("rm -r %s/*/maps/*", dataDir)
		n.call("STATUS", c, nil).fails(50)
		n.call("DEL", c, killed).ok()
		n.call("ADD", c, n.newPod()).fails(11)
	}
}

func TestDeadLeasesCannotFillTheFileSystem(t *testing.T) {
	n := newNode(t)
	n.sh("mkdir %[1]s; mount -t tmpfs -o size=1100k,mode=700 tmpfs %[1]s", dataDir)
	for range 20 {
		n.attach(conf()).destroy()
		n.call("STATUS", conf(), nil).ok()
	}
	for range 20 {
		n.attach(conf()).destroy()
	}
}

func TestAFullFileSystemCostsNothingAfterwards(t *testing.T) {
	for _, exhaust := range []string{"cat /dev/zero >/run/weave/filler", "for i in $(seq 99); do touch /run/weave/filler$i; done"} {
		n, c := newNode(t), conf(tinyRange)
		n.sh("mkdir %[1]s; mount -t tmpfs -o size=2m,nr_inodes=64,mode=700 tmpfs %[1]s", dataDir)
		refused := func() {
			_, err := n.try("%s", exhaust)
			equal(t, "whether the disk filled up", err != nil, true)
			before := n.snapshot()
			n.call("ADD", c, n.newPod()).fails(5, "no space left", dataDir)
			n.call("STATUS", c, nil).fails(50, "no space left")
			n.wantUnchanged(before)
		}
		refused() // with no map yet
		n.sh("rm %s/filler*", dataDir)
		pods := n.attachAll(c, 2)
		refused()
		n.call("DEL", c, pods[0]).ok()
		n.wantAttached(1, 1)
		n.sh("rm %s/filler*", dataDir)
		n.fill(c, 4, pods[1])
	}
}
