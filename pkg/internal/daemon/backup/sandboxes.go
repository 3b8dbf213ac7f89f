package backup

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/daemon/statedir"
)

// grace is the lifetime that is left to a sandbox whose time the backup says is over.
const grace = time.Hour

// keepSandboxes makes the records of sandboxes agree with their files. The daemon
// removes a sandbox that is not in the state which its record says, or has expired.
func (r *restore) keepSandboxes(db *store.DB) error {
	ids := func(folder string, levels int) (list []string) {
		for _, dir := range statedir.Subfolders(r.live(folder), levels) {
			list = append(list, filepath.Base(dir))
		}
		return list
	}
	awake, asleep, records := ids("machines", 2), ids("asleep", 1), db.Bucket("sandboxes")
	return records.Each(func(id string, value []byte) error {
		var all map[string]json.RawMessage
		var was struct {
			State   api.State
			Expires time.Time
		}
		isAwake, isAsleep := slices.Contains(awake, id), slices.Contains(asleep, id)
		if !isAwake && !isAsleep || json.Unmarshal(value, &all) != nil || json.Unmarshal(value, &was) != nil || all == nil {
			return nil
		}
		if !isAwake {
			all["state"], _ = json.Marshal(api.StateAsleep)
		} else if was.State == api.StateStarting || was.State == api.StateAsleep && !isAsleep {
			all["state"], _ = json.Marshal(api.StateRunning)
		}
		if until := time.Now().UTC().Add(grace); !was.Expires.IsZero() && was.Expires.Before(time.Now()) {
			all["expires"], _ = json.Marshal(until)
			r.Changes = append(r.Changes, id+": expires at "+until.Format(time.RFC3339)+", in case it was extended")
		}
		return records.PutJSON(id, all)
	})
}
