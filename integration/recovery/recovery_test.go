package recovery

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

func TestAStandInForARebootFreesTheWholeRange(t *testing.T) {
	disk := t.TempDir()
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		c := harness.ConfOf(plugin, fmt.Sprintf(`"ipam": {"subnet": "10.32.0.0/28", "dataDir": "%s/%s"}`, disk, plugin))
		old := harness.NewNode(t).Fill(c, 13)

		n := harness.NewNode(t)
		n.Stores = []string{disk + "/" + plugin}
		n.PodCount.Store(100)
		n.Sh("cat /proc/sys/kernel/random/uuid >/run/boot_id; mount --bind /run/boot_id /proc/sys/kernel/random/boot_id")
		live := n.Fill(c, 13)
		for _, p := range old {
			n.Call("DEL", c, p, "CNI_NETNS=").OK()
		}
		n.Fill(c, 0, live...)
		harness.Equal(t, "the boots on disk", n.Sh("ls %s", n.Stores[0]), n.Sh("echo boot-$(cat /run/boot_id)"))
	}
}

func TestAddressesComeBackWithoutDEL(t *testing.T) {
	n, c := harness.NewNode(t), harness.Conf(harness.TinyRange)
	pods := n.AttachAll(c, 5)
	pods[1].Destroy()
	n.Call("STATUS", c, nil).OK()
	pods[1] = n.Attach(c)
	pods[2].Destroy()
	pods[3].Destroy()
	n.Fill(c, 2, pods[0], pods[1], pods[4])
}

func TestAContainerCanComeBackUnderItsOldID(t *testing.T) {
	n := harness.NewNode(t)
	p := n.Attach(harness.Conf())
	for range 5 {
		p.Unmount()
		p.Create()
		n.Call("ADD", harness.Conf(), p).OK()
		n.WantAttached(1, 1)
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
				n, c := harness.NewNode(t), harness.Conf(`"ipam": {"ranges": [[{"subnet": "10.32.0.0/29"}], [{"subnet": "fd00::/125"}]]}`)
				leaving, staying := n.Attach(c), n.NewPod()
				n.Sh("cp -r /run/weave/*/maps /run/early")
				added := n.Call("ADD", c, staying).OK()
				n.Sh("%s", damage)
				live := []*harness.Pod{staying}
				switch first {
				case "ADD":
					live = append(live, n.Attach(c))
					n.WantDistinct(append(live, leaving))
				case "CHECK":
					n.Call("CHECK", c.After(added), staying).OK()
				}
				n.Call("DEL", c, leaving).OK()
				n.Fill(c, 5-len(live), live...)
				n.Call("CHECK", c.After(added), staying).OK()
				n.Call("DEL", c, staying).OK()
				n.WantAttached(4, 4)
			})
		}
	}
}

func TestWeaveIPAMAvoidsLivePodsAfterALoss(t *testing.T) {
	n := harness.NewNode(t)
	n.Attach(harness.Conf())
	n.Sh("rm -r %s", harness.DataDir)
	harness.Equal(t, "the address", n.Call("ADD", harness.ConfOf("weave-ipam"), n.NewPod()).OK().Address(), "10.32.0.3/12")
}

func TestAGatewayCannotTakeALivePodsAddressAfterALoss(t *testing.T) {
	n := harness.NewNode(t)
	p := n.Attach(harness.Conf())
	n.Sh("rm -r %s", harness.DataDir)
	n.Call("ADD", harness.Conf(`"ipam": {"gateway": "10.32.0.2"}`), n.NewPod()).Fails(100, "the gateway 10.32.0.2", p.ID)
}

func TestAKilledADDsRecordCannotClaimAnAddressAfterALoss(t *testing.T) {
	for i := range 8 { // whichever record is read first
		n, c := harness.NewNode(t), harness.ConfOf([]string{"weave-ipam", "weave-net"}[i%2], `"ipam": {"subnet": "10.32.0.0/30"}`)
		n.PodCount.Store(int64(10 * i))
		n.Call("STATUS", c, nil).OK()
		killed := n.NewPod()
		n.Call("ADD", c, killed, "WEAVE_FAILPOINT=kill:owner.swap").Fails(0)
		n.Attach(c)
		n.Sh("rm -r %s/*/maps/*", harness.DataDir)
		n.Call("STATUS", c, nil).Fails(50)
		n.Call("DEL", c, killed).OK()
		n.Call("ADD", c, n.NewPod()).Fails(11)
	}
}

func TestDeadLeasesCannotFillTheFileSystem(t *testing.T) {
	n := harness.NewNode(t)
	n.Sh("mkdir %[1]s; mount -t tmpfs -o size=1100k,mode=700 tmpfs %[1]s", harness.DataDir)
	for range 20 {
		n.Attach(harness.Conf()).Destroy()
		n.Call("STATUS", harness.Conf(), nil).OK()
	}
	for range 20 {
		n.Attach(harness.Conf()).Destroy()
	}
}

func TestAFullFileSystemCostsNothingAfterwards(t *testing.T) {
	for _, exhaust := range []string{"cat /dev/zero >/run/weave/filler", "for i in $(seq 99); do touch /run/weave/filler$i; done"} {
		n, c := harness.NewNode(t), harness.Conf(harness.TinyRange)
		n.Sh("mkdir %[1]s; mount -t tmpfs -o size=2m,nr_inodes=64,mode=700 tmpfs %[1]s", harness.DataDir)
		refused := func() {
			_, err := n.Try("%s", exhaust)
			harness.Equal(t, "whether the disk filled up", err != nil, true)
			before := n.Snapshot()
			n.Call("ADD", c, n.NewPod()).Fails(5, "no space left", harness.DataDir)
			n.Call("STATUS", c, nil).Fails(50, "no space left")
			n.WantUnchanged(before)
		}
		refused() // with no map yet
		n.Sh("rm %s/filler*", harness.DataDir)
		pods := n.AttachAll(c, 2)
		refused()
		n.Call("DEL", c, pods[0]).OK()
		n.WantAttached(1, 1)
		n.Sh("rm %s/filler*", harness.DataDir)
		n.Fill(c, 4, pods[1])
	}
}
