#include "media/spectrogram.h"

#include <math.h>

#include "base/elementary.h"

typedef struct {
    double real, imaginary;
} Complex;

typedef struct {
    const AudioSettings *settings;
    Complex *spectrum; // [fft_length]
    Complex *roots;    // [fft_length / 2], of unity.
    float *window;     // [frame_length]
    // In hertz. Filter i rises from corner i to i + 1, and falls to i + 2.
    double corners[MEDIA_MAX_MEL_BINS + 2];
} Analyzer;

// A frame spans one sample more than its length, for the pre-emphasis.
size_t spectrogram_frames(const AudioSettings *settings, size_t samples) {
    size_t padded = samples + settings->frame_length / 2;
    size_t span = settings->frame_length + 1;
    return padded < span ? 0 : (padded - span) / settings->hop_length + 1;
}

static Complex turn(size_t part, size_t whole) {
    Complex point;
    elementary_sincos(-2 * M_PI * (double)part / (double)whole, &point.imaginary, &point.real);
    return point;
}

static void fill_tables(Analyzer *analyzer) {
    const AudioSettings *settings = analyzer->settings;
    for (size_t i = 0; i < settings->fft_length / 2; i++) {
        analyzer->roots[i] = turn(i, settings->fft_length);
    }
    for (size_t i = 0; i < settings->frame_length; i++) {
        analyzer->window[i] = (float)(0.5 - 0.5 * turn(i, settings->frame_length).real);
    }
    // Even steps on HTK's mel scale.
    double low = elementary_log(1 + settings->min_frequency / 700);
    double high = elementary_log(1 + settings->max_frequency / 700);
    for (size_t i = 0; i < settings->mel_bins + 2; i++) {
        double mel = low + (high - low) * (double)i / (double)(settings->mel_bins + 1);
        analyzer->corners[i] = 700 * (elementary_exp(mel) - 1);
    }
}

static float padded_sample(const AudioSettings *settings, const float *samples, size_t index) {
    size_t silence = settings->frame_length / 2;
    return index < silence ? 0 : samples[index - silence] * (float)settings->input_scale;
}

static float emphasized(const AudioSettings *settings, const float *samples, size_t start,
                        size_t i) {
    float strength = (float)settings->preemphasis;
    size_t shift = strength > 0 && !settings->htk_preemphasis;
    size_t before = i + shift > 0 ? i + shift - 1 : 0;
    return padded_sample(settings, samples, start + i + shift) -
           strength * padded_sample(settings, samples, start + before);
}

// In the bit-reversed order that the transform starts from.
static void load_frame(Analyzer *analyzer, const float *samples, size_t start) {
    const AudioSettings *settings = analyzer->settings;
    memset(analyzer->spectrum, 0, settings->fft_length * sizeof(Complex));
    size_t reversed = 0;
    for (size_t i = 0; i < settings->frame_length; i++) {
        analyzer->spectrum[reversed].real =
            emphasized(settings, samples, start, i) * analyzer->window[i];
        size_t bit = settings->fft_length / 2;
        for (; reversed & bit; bit /= 2) {
            reversed ^= bit;
        }
        reversed |= bit;
    }
}

static void transform(Complex *values, const Complex *roots, size_t length) {
    for (size_t half = 1; half < length; half *= 2) {
        size_t stride = length / (2 * half);
        for (size_t block = 0; block < length; block += 2 * half) {
            for (size_t i = 0; i < half; i++) {
                Complex root = roots[i * stride];
                Complex even = values[block + i];
                Complex odd = values[block + half + i];
                double real = odd.real * root.real - odd.imaginary * root.imaginary;
                double imaginary = odd.real * root.imaginary + odd.imaginary * root.real;
                values[block + i] = (Complex){even.real + real, even.imaginary + imaginary};
                values[block + half + i] = (Complex){even.real - real, even.imaginary - imaginary};
            }
        }
    }
}

static void write_bins(const Analyzer *analyzer, float *bins) {
    const AudioSettings *settings = analyzer->settings;
    const double *corners = analyzer->corners;
    size_t lines = settings->fft_length / 2;
    size_t nyquist = settings->sample_rate / 2;
    double peaks[MEDIA_MAX_MEL_BINS + 2] = {0}; // The sum of the filter that peaks at each corner.
    size_t corner = 0;
    for (size_t line = 0; line <= lines; line++) {
        double hertz = (double)(nyquist * line) / (double)lines;
        while (corner <= settings->mel_bins && hertz >= corners[corner + 1]) {
            corner++;
        }
        if (hertz > corners[0] && corner <= settings->mel_bins) {
            Complex value = analyzer->spectrum[line];
            double magnitude = sqrt(value.real * value.real + value.imaginary * value.imaginary);
            double rise = (hertz - corners[corner]) / (corners[corner + 1] - corners[corner]);
            peaks[corner] += (1 - rise) * magnitude;
            peaks[corner + 1] += rise * magnitude;
        }
    }
    for (size_t bin = 0; bin < settings->mel_bins; bin++) {
        double level = elementary_log(peaks[bin + 1] + settings->mel_floor);
        bins[bin] = (float)((level - settings->bin_mean[bin]) / settings->bin_deviation[bin]);
    }
}

bool spectrogram_compute(Budget *budget, const AudioSettings *settings, const float *samples,
                         size_t count, float *frames, Error *error) {
    size_t length = settings->fft_length;
    size_t size = (length + length / 2) * sizeof(Complex) + settings->frame_length * sizeof(float);
    Analyzer analyzer = {.settings = settings, .spectrum = budget_alloc(budget, size, error)};
    if (!analyzer.spectrum) {
        return false;
    }
    analyzer.roots = analyzer.spectrum + length;
    analyzer.window = (float *)(analyzer.roots + length / 2);
    fill_tables(&analyzer);
    for (size_t frame = 0; frame < spectrogram_frames(settings, count); frame++) {
        load_frame(&analyzer, samples, frame * settings->hop_length);
        transform(analyzer.spectrum, analyzer.roots, length);
        write_bins(&analyzer, frames + frame * settings->mel_bins);
    }
    budget_free(analyzer.spectrum);
    return true;
}
