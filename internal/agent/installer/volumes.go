package installer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"weave-cni/internal/node/settings"
)

// WatchVolumes fails once the host's directory behind one of the pod's volumes has been deleted.
// The mount then takes no files for good, and only a new container gets the host's new directory.
func WatchVolumes(ctx context.Context) error {
	for ticks := time.Tick(checkInterval); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
		for _, dir := range []string{settings.DefaultDataDir, filepath.Dir(settings.Path), dirs.Bin, dirs.Conf} {
			if isDeadMount(dir) {
				return fmt.Errorf("the host's directory behind %s has been deleted", dir)
			}
		}
	}
}

// isDeadMount reports whether a directory cannot be listed because it is deleted, though its path still leads to it.
func isDeadMount(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	opened, _ := dir.Stat()
	now, _ := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist) && os.SameFile(opened, now)
}
