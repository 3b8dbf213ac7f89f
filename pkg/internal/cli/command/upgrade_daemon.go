package command

import (
	"context"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/daemon/handover"
	"github.com/weirproject/weir/pkg/internal/daemon/node"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// upgrade is the old binary's part. It returns only if the process was not
// replaced, and then with an error if the daemon cannot go on. After
// releaseSignals, SIGTERM ends the process at once.
func (d *running) upgrade(ctx context.Context, releaseSignals func(), u api.Upgrade) error {
	d.log.Info("upgrading", "program", u.Program, "actor", u.Actor)
	timeout := time.Duration(u.Timeout)
	_, noInit := driver.FindInit()
	checked, err := d.process.Check(ctx, handover.Question{
		NodeVersion: node.HandoverVersion, StateDir: d.cfg.StateDir, Socket: d.cfg.Socket, HasInit: noInit == nil,
	}, timeout)
	if err != nil {
		d.finishUpgrade(err)
		return nil
	}

	// Slow calls end while new ones are still taken, so that a revocation never waits behind them.
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if d.server.WaitForCalls(waiting) != nil {
		d.finishUpgrade(fmt.Errorf("an API call was still under way after %v", timeout))
		return nil
	}
	tellSystemdReloading()
	waiting, cancel = context.WithTimeout(ctx, timeout)
	defer cancel()
	d.drainAPI(waiting)

	left, err := d.node.Detach(ctx)
	if err != nil {
		d.finishUpgrade(err)
		if err := d.listen(); err != nil {
			return err
		}
		defer tellSystemd(systemd.SdNotifyReady)
		return d.serveAPI()
	}
	if ctx.Err() != nil {
		return nil
	}
	releaseSignals()
	return d.process.Exec(checked, handover.Settings{Path: d.cfg.Path, Text: d.cfg.Text}, left.State, left.Files)
}

// finishUpgrade logs how an upgrade has ended, in whichever binary now serves.
func (d *running) finishUpgrade(failed error) {
	u := d.process.Finish(failed)
	ev := api.Event{Kind: api.KindControl, Verdict: api.VerdictAllow, Actor: u.Actor, Action: "node.upgrade", Detail: "from " + u.From}
	if u.To != "" {
		ev.Detail += " to " + u.To
	}
	if u.State == api.UpgradeFailed {
		d.log.Error("the upgrade failed; the old binary carries on", "version", u.From, "error", u.Error)
		// The lines after the first quote a file.
		first, _, _ := strings.Cut(u.Error, "\n")
		ev.Verdict, ev.Detail = api.VerdictError, ev.Detail+": "+first
	} else {
		d.log.Info("upgraded", "from", u.From, "to", u.To, "deadline", time.Duration(*u.Deadline))
	}
	d.node.Record(&ev)
}

// answerCheck is the new binary's first part, in a child of the running daemon.
func answerCheck(cmd *cobra.Command, load loadSettings) error {
	var q handover.Question
	if err := json.NewDecoder(cmd.InOrStdin()).Decode(&q); err != nil {
		return err
	}
	cfg, err := load(nil)
	if err != nil {
		return err
	}
	if cfg.StateDir != q.StateDir || cfg.Socket != q.Socket {
		return errors.New("state_dir or socket has changed, which takes a restart")
	}
	if q.HasInit {
		if err := checkInit(); err != nil {
			return err
		}
	}
	o := node.Options{Config: cfg, Log: operatorLog("error"), Version: buildVersion()}
	if err := node.Check(cmd.Context(), o, q.NodeVersion); err != nil {
		return err
	}
	return json.NewEncoder(cmd.OutOrStdout()).Encode(handover.Answer{Version: o.Version, Deadline: api.Duration(cfg.UpgradeDeadline)})
}

// checkInit finds a weir-init that is missing or cut short, before a sandbox does.
func checkInit() error {
	path, err := driver.FindInit()
	if err != nil {
		return err
	}
	program, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("%s is not a whole program: %w", path, err)
	}
	return program.Close()
}
