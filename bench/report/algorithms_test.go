package main

import (
	"cmp"
	"flag"
	"fmt"
	"image/color"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/workload"
	"github.com/weir/weir/leaky"
)

var docsDirectory = flag.String("docs", "", "the output directory for the charts; by default a temporary one")

const (
	ratePerSecond = 20 // per second
	binWidth      = 50 * time.Millisecond
	chartDuration = 6 * time.Second
)

// generateArrivals returns a burst across a window's boundary, then a long overload that
// starts late in a sliding window's bucket.
func generateArrivals() (arrivals []time.Duration) {
	for _, burst := range [][2]time.Duration{{850, 1150}, {3075, 4800}} {
		for at := burst[0]; at < burst[1]; at += 5 {
			arrivals = append(arrivals, at*time.Millisecond)
		}
	}
	return arrivals
}

// replayArrivals offers each arrival to a limiter, and returns the start times of the admitted tasks.
func replayArrivals(t *testing.T, build func() (offer func(task func()))) (startTimes []time.Duration) {
	synctest.Test(t, func(*testing.T) {
		var mu sync.Mutex
		start, offer := time.Now(), build()
		for _, at := range generateArrivals() {
			synctest.Sleep(at - time.Since(start))
			offer(func() {
				mu.Lock()
				defer mu.Unlock()
				startTimes = append(startTimes, time.Since(start))
			})
		}
		synctest.Sleep(chartDuration)
	})
	return startTimes
}

// countPeak returns the maximum number of startTimes in any interval of length span.
func countPeak(startTimes []time.Duration, span time.Duration) (peak int) {
	for i, from := range startTimes {
		to, _ := slices.BinarySearch(startTimes, from+span)
		peak = max(peak, to-i)
	}
	return peak
}

func newHistogram(times []time.Duration) *plotter.Histogram {
	h := new(plotter.Histogram)
	for at := time.Duration(0); at < chartDuration; at += binWidth {
		from, _ := slices.BinarySearch(times, at)
		to, _ := slices.BinarySearch(times, at+binWidth)
		h.Bins = append(h.Bins, plotter.HistogramBin{Min: at.Seconds(), Max: (at + binWidth*9/10).Seconds(), Weight: float64(to - from)})
	}
	return h
}

// This test runs each limiter on the same traffic, checks the claims of
// docs/choosing.md, and draws its chart.
func TestAlgorithmsMatchDocumentedPeaks(t *testing.T) {
	rate, startTimes := weir.PerSecond(ratePerSecond), map[string][]time.Duration{}
	for _, s := range workload.ListLimiters() {
		startTimes[s.Algo] = replayArrivals(t, func() func(func()) {
			limiter := s.New(rate, 1)
			return func(task func()) {
				if limiter.Allow() {
					task()
				}
			}
		})
	}
	var delay time.Duration
	startTimes["leaky"] = replayArrivals(t, func() func(func()) {
		bucket := workload.Must(leaky.New(leaky.Config{Rate: rate, Capacity: ratePerSecond}))
		return func(task func()) {
			ticket, err := bucket.Submit(1, task)
			if err == nil {
				delay = max(delay, ticket.Delay())
			}
		}
	})

	assert.Equal(t, 2*ratePerSecond, countPeak(startTimes["fixed"], 300*time.Millisecond))
	assert.Equal(t, ratePerSecond, countPeak(startTimes["sliding"], 900*time.Millisecond))
	assert.Greater(t, countPeak(startTimes["sliding"], time.Second), ratePerSecond)
	assert.Equal(t, ratePerSecond, countPeak(startTimes["log"], time.Second))
	assert.Equal(t, 2*ratePerSecond-1, countPeak(startTimes["token"], time.Second))
	assert.Equal(t, 1, countPeak(startTimes["leaky"], binWidth))

	var (
		panels  [][]*plot.Plot
		seconds plot.ConstantTicks
	)
	for second := range int(chartDuration.Seconds()) + 1 {
		seconds = append(seconds, plot.Tick{Value: float64(second), Label: strconv.Itoa(second)})
	}
	for _, panel := range [][2]string{
		{"fixed", "Fixed window: a double burst across the boundary at 1 s"},
		{"sliding", "Sliding window: the second burst waits for 9 of 10 buckets"},
		{"log", "Sliding log: the second burst waits a whole second"},
		{"token", "Token bucket: a full burst immediately, then the refill"},
		{"leaky", fmt.Sprintf("Leaky bucket: even output, up to %v late", delay)},
	} {
		p, admitted := plot.New(), newHistogram(startTimes[panel[0]])
		p.Title.Text = fmt.Sprintf("%s (busiest second: %d)", panel[1], countPeak(startTimes[panel[0]], time.Second))
		offered := newHistogram(generateArrivals())
		offered.FillColor, admitted.FillColor = color.Gray{Y: 215}, blue
		p.Add(offered, admitted)
		p.X.Min, p.X.Max, p.Y.Label.Text = 0, chartDuration.Seconds(), "per 50 ms"
		p.X.Tick.Marker = seconds
		if len(panels) == 0 {
			p.Legend.Add("offered", offered)
			p.Legend.Add("admitted", admitted)
			p.Legend.Top = true
		}
		panels = append(panels, []*plot.Plot{p})
	}
	panels[len(panels)-1][0].X.Label.Text = fmt.Sprintf("seconds; every limit is %v", rate)
	require.NoError(t, savePanels(filepath.Join(cmp.Or(*docsDirectory, t.TempDir()), "algorithms.png"), panels, 640, 115))
}
