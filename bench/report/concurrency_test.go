package main

import (
	"cmp"
	"image/color"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/bench/simulation"
	"github.com/weir/weir/bench/workload"
	"github.com/weir/weir/concurrency"
)

const (
	nominalWorkerCount = 100
	serviceTime        = 100 * time.Millisecond
	phaseLength        = 60 // in points, of 2 s each
)

// simulateCapacityChanges offers 3,000 requests a second to a backend whose capacity is
// 1,000, then 500, then 2,000. It returns the requests served a second, and their latency.
func simulateCapacityChanges(t *testing.T, newAdmitFunc func() simulation.AdmitFunc) (goodput, latency plotter.XYs) {
	synctest.Test(t, func(*testing.T) {
		start, backend := time.Now(), simulation.NewBackend(newAdmitFunc(), 1)
		for _, workers := range []int{nominalWorkerCount, nominalWorkerCount / 2, 2 * nominalWorkerCount} {
			for range phaseLength {
				result := backend.Run(simulation.Phase{Workers: workers, ServiceTime: serviceTime, Load: 3 * nominalWorkerCount / float64(workers)}, 20)
				seconds := time.Since(start).Seconds()
				goodput = append(goodput, plotter.XY{X: seconds, Y: result.Goodput * float64(workers) / serviceTime.Seconds()})
				latency = append(latency, plotter.XY{X: seconds, Y: result.LatencyRatio * float64(serviceTime.Milliseconds())})
			}
		}
	})
	return goodput, latency
}

// This test checks the claims of docs/choosing.md about concurrency limits, and draws their chart.
func TestAlgorithmsFollowCapacityAsDocumented(t *testing.T) {
	goodputPlot, latencyPlot := plot.New(), plot.New()
	goodputPlot.Title.Text, goodputPlot.Y.Label.Text = "3,000 requests a second offered; capacity is 1,000, then 500, then 2,000", "served a second"
	latencyPlot.X.Label.Text, latencyPlot.Y.Label.Text = "seconds", "median latency, ms"
	for _, series := range []struct {
		title                           string
		color                           color.Color
		newAdmitFunc                    func() simulation.AdmitFunc
		keepsLatency, usesAddedCapacity bool
	}{
		{"rate limit of 950 a second", orange, func() simulation.AdmitFunc {
			bucket := workload.Must(atomicbucket.New(atomicbucket.Config{Rate: weir.PerSecond(950), Burst: 10}))
			return func() func() {
				if !bucket.Allow() {
					return nil
				}
				return func() {}
			}
		}, false, false},
		{"fixed limit of 120", grey, func() simulation.AdmitFunc {
			return simulation.NewAdmitFunc(workload.Must(concurrency.New(concurrency.Config{Limit: 120})))
		}, false, false},
		{"adaptive limit", blue, func() simulation.AdmitFunc {
			return simulation.NewAdmitFunc(workload.Must(concurrency.NewAdaptive(concurrency.AdaptiveConfig{})))
		}, true, true},
	} {
		goodput, latency := simulateCapacityChanges(t, series.newAdmitFunc)
		assert.Equal(t, series.keepsLatency, latency[2*phaseLength-1].Y <= 200, series.title)
		assert.Equal(t, series.usesAddedCapacity, goodput[3*phaseLength-1].Y >= 1600, series.title)
		goodputLine, latencyLine := workload.Must(plotter.NewLine(goodput)), workload.Must(plotter.NewLine(latency))
		goodputLine.Color, latencyLine.Color = series.color, series.color
		goodputPlot.Add(goodputLine)
		latencyPlot.Add(latencyLine)
		goodputPlot.Legend.Add(series.title, goodputLine)
	}
	goodputPlot.Y.Min, goodputPlot.Legend.Top, goodputPlot.Legend.Left = 0, true, true
	latencyPlot.Y.Min, latencyPlot.Y.Scale, latencyPlot.Y.Tick.Marker = 80, plot.LogScale{}, plot.LogTicks{Prec: -1}
	path := filepath.Join(cmp.Or(*docsDirectory, t.TempDir()), "concurrency.png")
	require.NoError(t, savePanels(path, [][]*plot.Plot{{goodputPlot}, {latencyPlot}}, 640, 180))
}
