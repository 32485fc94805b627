quaycat::export_app!(|| logging::app(logging::init));
