package install

import "testing"

// This must pass unchanged in every later release.
func TestAVersion1ReceiptOpensWhole(t *testing.T) {
	r, err := loadReceipt("testdata/installed-v1.json")
	if err != nil || r.BinDir != "/opt/cni/bin" || r.ConfDir != "/etc/cni/net.d" || r.SHA256["/opt/cni/bin/loopback"] != checksum(nil) {
		t.Fatal(r, err)
	}
}
