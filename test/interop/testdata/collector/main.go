// Collector runs the OpenTelemetry Collector's HEC and OTLP receivers. It prints each record
// that they accept after the receiver's name, and refuses all while a file named "refuse" exists.
//
//	collector HEC-ADDRESS OTLP-ADDRESS
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/open-telemetry/opentelemetry-collector-contrib/receiver/splunkhecreceiver"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

type settings = map[string]any

func main() {
	err := errors.Join(
		start(splunkhecreceiver.NewFactory(), settings{"endpoint": os.Args[1]}),
		start(otlpreceiver.NewFactory(), settings{"protocols": settings{"http": settings{"endpoint": os.Args[2]}}}),
	)
	if err != nil {
		log.Fatal(err)
	}
	select {}
}

func start(factory receiver.Factory, given settings) error {
	config := factory.CreateDefaultConfig()
	if err := confmap.NewFromStringMap(given).Unmarshal(config); err != nil {
		return err
	}
	printer, err := consumer.NewLogs(func(_ context.Context, logs plog.Logs) error {
		if why, err := os.ReadFile("refuse"); err == nil {
			return consumererror.NewPermanent(errors.New(string(why)))
		}
		for _, resource := range logs.ResourceLogs().All() {
			for _, scope := range resource.ScopeLogs().All() {
				for _, record := range scope.LogRecords().All() {
					fmt.Println(factory.Type(), record.Body().AsString())
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	r, err := factory.CreateLogs(context.Background(), receivertest.NewNopSettings(factory.Type()), config, printer)
	if err != nil {
		return err
	}
	return r.Start(context.Background(), componenttest.NewNopHost())
}
