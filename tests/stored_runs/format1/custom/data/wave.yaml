_target_: wave_data.Wave
